blocks:
  _target_: forgeloc.training.block_augment.BlockAugment
  paper: false
