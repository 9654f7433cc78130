# @package _global_
# ME-Dice against other losses, and forgeloc's squared variant.
experiment: amseanet_table5
evaluation_size: 256

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: boundary,focal,active_contour,me_dice,me_dice_squared
