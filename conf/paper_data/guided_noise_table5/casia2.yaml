# @package _global_
defaults:
  - /data@tests.casia1: casia1
init: ${required:init}
fit: {authentic: false}  # the paper's Table 2 counts only forgeries
data: {kinds: all, shares: [100, 0, 0]}
