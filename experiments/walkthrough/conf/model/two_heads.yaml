# @package _global_
defaults:
  - override /loss: mask_label
  - override /augment: flips

model: {name: two_heads, _target_: two_heads.TwoHeads, width: 16, high_pass: true}
input: {size: null}
fit: {epochs: 10, batch_size: 8, crop: 96}
optimizer: {_target_: torch.optim.AdamW, _partial_: true, lr: 3.0e-3}
schedule: {shape: cosine}
