# @package _global_
defaults:
  - /data@tests.columbia: columbia
data: {shares: [99, 1, 0]}
