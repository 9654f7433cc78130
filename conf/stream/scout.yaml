# @package _global_
# The artifact stream, on crops at the image's own scale. It continues from the shipped weights.
defaults:
  - options
  - _self_
  - override /model: scout
  - override /loss: detector
  - override /augment: detector_crops

init: scout
fit: {epochs: 20, steps_per_epoch: 500, batch_size: 72, crop: 256}
optimizer: {lr: 8.0e-4}
