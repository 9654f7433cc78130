# For a network with the outputs `mask` and `label`.
defaults: [dice, _self_]
terms:
  label: {_target_: forgeloc.losses.BCE}
outputs: {label: label}
weights: {label: 0.5}
