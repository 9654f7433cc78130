# @package _global_
fit: {epochs: 1, batch_size: 1, minutes: 3.5}
trainer: {accumulate_grad_batches: 1}
