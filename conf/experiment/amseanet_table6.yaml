# @package _global_
# The fusion variants of ESFFM, and forgeloc's `bands`.
defaults:
  - override /augment: none

experiment: amseanet_table6
evaluation_size: 256

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.fusion: none,srm_add,srm_catdiff,gauss_add,asf_add_hf,asf_add_lf,paper,bands
      data: casia1,columbia
