# @package _global_
model: {backbone: test_vit}
input: {size: 64}
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2}
