# @package _global_
# The settings that all streams have in common.
optimizer:
  betas: [0.9, 0.98]
  weight_decay: 0.03
  decay_1d: false

schedule:
  shape: trapezoid
  warmup: 0.01

trainer:
  gradient_clip_val: 1
