# @package _global_
# The components of ME-Dice, and forgeloc's squared variant.
experiment: amseanet_table4
evaluation_size: 256

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: bce,sobel,k3,k5,me_dice,me_dice_squared
