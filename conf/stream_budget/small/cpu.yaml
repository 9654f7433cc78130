# @package _global_
input: {size: 336}
fit: {epochs: 10, steps_per_epoch: 1250, batch_size: 8, minutes: 150}
# With batches of 8, the rank-64 adapters did not learn at 6e-4, and did at this rate.
optimizer:
  lr: 1.5e-4
  lr_scales: {coarse: 8, detail: 8, head: 8}
