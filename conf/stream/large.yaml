# @package _global_
# The semantic stream with the large backbone.
defaults: [small, _self_]

model: {backbone: vit_large_patch14_reg4_dinov2.lvd142m, rank: 16, width: 192}
fit: {batch_size: 24}
optimizer: {lr: 6.0e-4}
