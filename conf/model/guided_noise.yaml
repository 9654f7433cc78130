# @package _global_
defaults:
  - override /loss: plain_bce
  - override /augment: dihedral

model:
  name: guided_noise
  _target_: forgeloc.models.guided_noise.GuidedNoiseNet
  backbone: tf_efficientnetv2_s.in21k_ft_in1k
  pretrained: true
  noise: [guided, sobel]
  fusion: fam
  arpm: true
  pscc_sizes: false
  anneal_epochs: 10

input:
  size: 256
  max_side: 2048
  tile: 512

fit:
  epochs: 25
  batch_size: 10

optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 2.0e-4

schedule:
  shape: halving
  stages: 5
