# @package _global_
fit: {epochs: 6, steps_per_epoch: 250, batch_size: 8, crop: 224, minutes: 40}
