# @package _global_
# The K-means stage of AISMSNet on every cell. It has no weights, so the run only calibrates.
input: {stages: [refinement]}
fit: {epochs: 1, steps_per_epoch: 1}
