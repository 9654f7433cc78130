# @package _global_
defaults:
  - /data@tests.columbia: columbia
  - /data@tests.coverage: coverage
  - /data@tests.casia1: casia1
  - /data@tests.casia2: casia2
  - /data@tests.nist16: nist16
  - /data@tests.imd2020: imd2020
data: {shares: [99, 1, 0]}
