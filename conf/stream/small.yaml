# @package _global_
# The semantic stream, on the whole image resized to a square.
defaults:
  - options
  - _self_
  - override /model: vit_lora
  - override /loss: detector
  - override /augment: detector_square

model:
  backbone: vit_small_patch14_reg4_dinov2.lvd142m
  rank: 64
  width: 128
  train_patch_embedding: true
  head_bias: -2.5
  head_gain: 2

input: {size: 448}
fit: {epochs: 20, steps_per_epoch: 500, batch_size: 48, crop: null}

optimizer:
  lr: 3.0e-4
  lr_scales: {vit.patch_embed: 0.1, coarse: 3, detail: 3, head: 3}
