# @package _global_
fit: {epochs: 2, steps_per_epoch: 300, minutes: 3.5}
