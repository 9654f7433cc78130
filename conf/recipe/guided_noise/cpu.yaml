# @package _global_
model: {anneal_epochs: 2}
input: {size: null, tile: 384}
fit: {epochs: 5, steps_per_epoch: 260, batch_size: 8, crop: 192, minutes: 60}
optimizer: {lr: 5.0e-4}
trainer: {gradient_clip_val: 5}
schedule: {shape: cosine, warmup: 0.03}
