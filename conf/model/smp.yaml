# @package _global_
defaults:
  - override /loss: dice
  - override /augment: dihedral

model:
  name: smp
  _target_: forgeloc.models.smp.SMPNetwork
  architecture: Unet
  backbone: resnet50.a1_in1k
  pretrained: true
  arguments: {}  # +model.arguments.decoder_attention_type=scse

input:
  size: 512
  max_side: 1024
  tile: 512

fit:
  epochs: 50
  batch_size: 16

optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 1.0e-4
  weight_decay: 0.05

schedule:
  shape: cosine
  warmup: 0.02
