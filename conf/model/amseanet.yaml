# @package _global_
model:
  name: amseanet
  _target_: forgeloc.models.amseanet.AMSEANet
  width: 48
  csdrf: true
  esffm: true
  mgfa: true
  fusion: paper
  mgfa_relu: true

input:
  size: 256
  max_side: 2048
  tile: 512

fit:
  epochs: 150
  batch_size: 8
  authentic: false

optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 2.0e-4
  betas: [0.5, 0.999]

schedule:
  shape: cosine
