# @package _global_
defaults:
  - /data@tests.casia1: casia1
  - /data@tests.casia2: casia2
data: {shares: [99, 1, 0]}
