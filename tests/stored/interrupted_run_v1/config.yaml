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
reference: null
fit:
  epochs: 2
  batch_size: 4
  steps_per_epoch: 4
  max_images_per_epoch: null
  minutes: null
  crop: null
  crop_step: 16
  authentic: true
  balance_kinds: false
schedule:
  shape: cosine
  warmup: 0.02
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
    peak:
      _target_: forgeloc.losses.Peak
  weights:
    bce: 1
    dice: 1
    gaussian: 100
    peak: 0.2
augment:
  dihedral:
    _target_: albumentations.D4
    p: 0.1
  horizontal:
    _target_: albumentations.HorizontalFlip
  pages:
    _target_: forgeloc.training.whole_augment.Pages
    p: 0.03
  circulate:
    _target_: forgeloc.training.whole_augment.Circulate
    p: 0.4
  shrink:
    _target_: forgeloc.training.whole_augment.Shrink
    p: 0.25
data:
  name: folder
  layout: folder
  root: folder_data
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
  name: scout
  _target_: forgeloc.models.scout.Scout
  backbone: test_efficientnet
  pretrained: false
  width: 4
  residual: true
  spectrum: true
  gaps: true
input:
  size: 64
  max_side: 1024
  tile: 1024
  overview: 384
  copies: true
optimizer:
  _target_: torch.optim.SGD
  _partial_: true
  lr: 0.02
  weight_decay: 0.05
  momentum: 0.9
attack: {}
