# @package _global_
model: {backbone: test_resnet, pretrained: false}
input: {size: 64}
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2}
