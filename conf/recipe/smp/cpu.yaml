# @package _global_
model: {backbone: resnet18.a1_in1k}
input: {size: null}
fit: {epochs: 4, steps_per_epoch: 250, batch_size: 8, crop: 192, crop_step: 16, minutes: 20}
optimizer: {lr: 1.0e-3}
