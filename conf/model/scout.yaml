# @package _global_
defaults:
  - override /loss: verdict
  - override /augment: wild

model:
  name: scout
  _target_: forgeloc.models.scout.Scout
  backbone: tf_efficientnetv2_b0.in1k
  pretrained: true
  width: 32
  residual: true
  spectrum: true
  gaps: true

input:
  size: null
  max_side: 1024
  tile: 1024
  overview: 384
  copies: true

fit:
  epochs: 30
  batch_size: 16
  crop: 256
  crop_step: 16

optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 1.0e-3
  weight_decay: 0.05

schedule:
  shape: cosine
  warmup: 0.02
