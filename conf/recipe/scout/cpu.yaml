# @package _global_
fit: {epochs: 4, steps_per_epoch: 500, batch_size: 12, crop: 192, minutes: 20}
