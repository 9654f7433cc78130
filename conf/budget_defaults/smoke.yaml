# @package _global_
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2}
