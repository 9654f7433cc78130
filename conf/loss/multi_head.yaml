# For a network with the outputs `mask`, `edge`, `label` and `confidence`.
defaults: [mask_label, _self_]
terms:
  edge: {_target_: forgeloc.losses.Dice}
  confidence: {_target_: forgeloc.losses.BCE}
outputs: {edge: edge, confidence: confidence}
weights: {edge: 1, confidence: 0.5}
