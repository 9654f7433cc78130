# @package _global_
# Fine-tuning; pass the run of Table 3 as init=RUN.
defaults:
  - override /model: guided_noise

experiment: guided_noise_table5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: coverage,casia2
