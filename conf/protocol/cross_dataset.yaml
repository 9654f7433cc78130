# @package _global_
# The standard protocol: train on all of CASIA v2, test on all images of the other datasets.
defaults:
  - /data@tests.casia1: casia1
  - /data@tests.columbia: columbia
  - /data@tests.coverage: coverage
  - /data@tests.nist16: nist16
  - /data@tests.imd2020: imd2020
  - _self_
  - override /data: casia2
data:
  kinds: all
  shares: [100, 0, 0]
