# @package _global_
fit: {minutes: 20}
