# @package _global_
model: {backbone: resnet18.a1_in1k}
input: {size: null}
fit: {epochs: 2, steps_per_epoch: 60, batch_size: 8, crop: 96, minutes: 3.5}
optimizer: {lr: 1.0e-3}
