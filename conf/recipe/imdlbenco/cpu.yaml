# @package _global_
fit: {epochs: 1, batch_size: 1, minutes: 20}
trainer: {accumulate_grad_batches: 1}
