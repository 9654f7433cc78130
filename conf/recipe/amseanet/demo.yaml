# @package _global_
model: {width: 8}
input: {size: null}
fit: {epochs: 6, steps_per_epoch: 70, crop: 64, minutes: 3.5, authentic: true}
optimizer: {lr: 2.0e-3, betas: [0.9, 0.999]}
schedule: {warmup: 0.05}
