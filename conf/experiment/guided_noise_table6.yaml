# @package _global_
# Small regions. Same training as Table 3: checkpoint=RUN reuses that run.
defaults:
  - override /model: guided_noise

experiment: guided_noise_table6

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: pscc
