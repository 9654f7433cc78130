# @package _global_
defaults:
  - override /loss: contrastive
  - override /augment: blocks

model:
  name: aismsnet
  _target_: forgeloc.models.aismsnet.AISMSNet
  block: 32
  embedding: 2

localizer: blocks
reference: register
input:
  stages: [siamese, refinement]

fit:
  epochs: 7
  batch_size: 4  # images; 16 block pairs each, for the paper's 64 pairs per batch
  steps_per_epoch: 1000

optimizer:
  _target_: torch.optim.SGD
  _partial_: true
  lr: 1.0e-3
  momentum: 0.9

schedule:
  shape: constant
