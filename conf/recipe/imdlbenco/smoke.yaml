# @package _global_
model:
  size: ${imdlbenco:${model.network},smoke_size}
  arguments: ${imdlbenco:${model.network},smoke_arguments}
fit: {epochs: 2, steps_per_epoch: 1, batch_size: 1}
trainer: {accumulate_grad_batches: 1}
