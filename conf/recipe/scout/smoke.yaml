# @package _global_
model: {backbone: test_efficientnet, pretrained: false, width: 8}
input: {size: 64}
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2, crop: null}
