# @package _global_
# AISMSNet on those of its datasets that have masks and originals.
defaults:
  - override /model: aismsnet

experiment: aismsnet_table2

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ablation: as_published,full
      data: casia2,korus
