# @package _global_
fit: {epochs: 8, steps_per_epoch: 500, batch_size: 12, minutes: 60}
schedule: {warmup: 0.025}
