# @package _global_
# The JPEG, noise and resize curves. With checkpoint=RUN nothing is trained.
defaults:
  - override /attack: amseanet

experiment: amseanet_robustness
evaluation_size: 256

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: casia2,columbia,nist16
