# @package _global_
input: {size: null}
fit: {epochs: 2, steps_per_epoch: 60, batch_size: 8, crop: 96, minutes: 3.5}
