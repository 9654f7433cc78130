tests: {}
seed: 0
workers: auto
compile: auto
init: null
checkpoint: null
cost: false
test: true
mix: {}
localizer: network
reference: register
fit:
  epochs: 2
  batch_size: 2
  steps_per_epoch: 2
  max_images_per_epoch: null
  minutes: null
  crop: 32
  crop_step: 1
  authentic: true
  balance_kinds: false
schedule:
  shape: cosine
  warmup: 0.03
trainer:
  _target_: lightning.Trainer
  accelerator: cpu
  devices: 1
  precision: 32-true
  gradient_clip_val: null
  num_sanity_val_steps: 0
  enable_progress_bar: false
  enable_model_summary: false
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  name: logs
budget:
  name: smoke
loss:
  _target_: forgeloc.losses.Objective
  terms:
    bce:
      _target_: forgeloc.losses.BCE
      balanced: false
    dice:
      _target_: forgeloc.losses.Dice
  weights:
    bce: 1
    dice: 1
    gaussian: 100
augment:
  dihedral:
    _target_: albumentations.D4
data:
  name: manifest
  layout: manifest
  root: data
  base: null
  mask_colour: null
  trust_masks: false
  kinds: null
  split_file: null
  shares: null
  counts: null
  split_seed: 0
  weight: 1
model:
  name: aismsnet_dense
  _target_: forgeloc.models.aismsnet.DenseSiamese
  width: 4
input:
  size: null
  max_side: 1024
  tile: 1024
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 0.003
attack: {}
