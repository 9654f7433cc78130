# @package _global_
input: {size: 224}
fit: {epochs: 4, steps_per_epoch: 500, batch_size: 4, minutes: 150}
schedule: {warmup: 0.05}
