# @package _global_
# The guided-noise network's ablations.
defaults:
  - override /model: guided_noise

experiment: guided_noise_table8

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ablation: rgb_only,bayar_sum,srm_sum,guided_filter_sum,guided_noise_sum,no_arpm,guided_bayar,guided_srm,hrnet,full
      data: pscc
