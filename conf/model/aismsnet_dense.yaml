# @package _global_
defaults:
  - override /loss: dice
  - override /augment: dihedral

model:
  name: aismsnet_dense
  _target_: forgeloc.models.aismsnet.DenseSiamese
  width: 16

reference: register
input:
  size: null
  max_side: 1024
  tile: 1024

fit:
  epochs: 6
  batch_size: 8
  steps_per_epoch: 400
  crop: 128

optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 3.0e-3

schedule:
  shape: cosine
  warmup: 0.03
