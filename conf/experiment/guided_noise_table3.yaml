# @package _global_
# AUC and F1 on five test sets.
defaults:
  - override /model: guided_noise

experiment: guided_noise_table3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: pscc
