# @package _global_
model: {width: 4}
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2, crop: 32}
