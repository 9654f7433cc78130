# @package _global_
# The guided-noise paper, Table 8.
model: {backbone: hrnet_w18.ms_aug_in1k}
