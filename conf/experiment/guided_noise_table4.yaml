# @package _global_
# IoU on five test sets. Same training as Table 3: checkpoint=RUN reuses that run.
defaults:
  - override /model: guided_noise

experiment: guided_noise_table4

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: pscc
