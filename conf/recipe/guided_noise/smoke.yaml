# @package _global_
model: {pretrained: false}
input: {size: 32}
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2}
