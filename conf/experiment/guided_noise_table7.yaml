# @package _global_
# Eight distortions. Same training as Table 3: checkpoint=RUN reuses that run.
defaults:
  - override /model: guided_noise
  - override /attack: guided_noise

experiment: guided_noise_table7

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: pscc
