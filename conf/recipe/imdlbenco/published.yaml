# @package _global_
# Calibrates and tests a checkpoint of IMDLBenCo. The one training step changes no weight.
model:
  eval_mode: true
  pretrained:
    checkpoint: ${required:model.pretrained.checkpoint}
input:
  size: ${imdlbenco:${model.network},published_size}
fit:
  epochs: 1
  steps_per_epoch: 1
  batch_size: 1
  crop: ${model.size}
optimizer: {lr: 0}
trainer: {accumulate_grad_batches: 1}
