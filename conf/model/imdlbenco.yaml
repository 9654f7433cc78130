# @package _global_
# `${imdlbenco:NETWORK,SETTING}` reads the table in forgeloc/models/imdlbenco_zoo.py.
defaults:
  - override /augment: imdlbenco

model:
  name: ${model.network}
  _target_: forgeloc.models.imdlbenco.IMDLBenCoNetwork
  network: ${required:model.network}
  size: ${imdlbenco:${model.network},size}
  pretrained:
    checkpoint: null  # a whole network that IMDLBenCo trained
    backbone: null  # the file of backbone weights that the class takes
    noiseprint: null  # Trufor only
    download: false  # lets MVSSNet and Mesorch download their backbones
  arguments: {}  # +model.arguments.edge_lambda=10
  eval_mode: false

input:
  size: ${model.size}
  max_side: ${model.size}
  tile: ${model.size}

fit:
  epochs: ${imdlbenco:${model.network},epochs}
  batch_size: ${imdlbenco:${model.network},batch_size}

optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: ${imdlbenco:${model.network},lr}
  weight_decay: 0.05

schedule:
  shape: cosine
  warmup: 0.01

trainer:
  precision: ${imdlbenco:${model.network},precision}
  accumulate_grad_batches: ${imdlbenco:${model.network},accumulation}

compile: false
