# @package _global_
defaults:
  - override /loss: dice
  - override /augment: dihedral

model:
  name: vit_lora
  _target_: forgeloc.models.vit_lora.ViTLoRA
  backbone: vit_small_patch14_dinov2.lvd142m
  pretrained: true
  rank: 16
  width: 128

input:
  size: null
  max_side: 1024
  tile: 512

fit:
  epochs: 30
  batch_size: 16
  crop: 336

optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 1.0e-3

schedule:
  shape: cosine
  warmup: 0.03

trainer:
  gradient_clip_val: 1
