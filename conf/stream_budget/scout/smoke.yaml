# @package _global_
# The shipped weights require the full network.
model: {backbone: tf_efficientnetv2_b0.in1k, width: 32}
input: {size: null}
fit: {epochs: 2, steps_per_epoch: 2, batch_size: 2, crop: 64}
