# @package _global_
# Block size, parameters and training time.
defaults:
  - override /model: aismsnet
  - override /ablation: as_published

experiment: aismsnet_table3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.block: 16,32,64
