# For a network with the outputs `mask` and `edge`.
defaults: [dice, _self_]
terms:
  edge: {_target_: forgeloc.losses.Dice}
outputs: {edge: edge}
weights: {edge: 1}
