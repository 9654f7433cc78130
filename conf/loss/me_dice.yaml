defaults: [bce, _self_]
terms:
  edge:
    _target_: forgeloc.losses.EdgeDice
    kernels: [k3, k5]
weights:
  edge: 1
