# @package _global_
model: {width: 8}
input: {size: null}
fit: {epochs: 7, steps_per_epoch: 1000, batch_size: 4, crop: 128, crop_step: 16, minutes: 90}
# A preconditioned optimizer converges further than Adam within this step count.
optimizer:
  _target_: pytorch_optimizer.SOAP
  lr: 5.0e-3
  betas: [0.95, 0.98]
  weight_decay: 0.01
  precondition_frequency: 20
schedule: {warmup: 0.02}
