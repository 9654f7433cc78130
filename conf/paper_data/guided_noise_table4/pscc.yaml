# @package _global_
defaults:
  - /paper_data/guided_noise_table3/pscc
