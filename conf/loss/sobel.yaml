defaults: [bce, _self_]
terms:
  edge:
    _target_: forgeloc.losses.EdgeDice
    kernels: [sobel]
weights:
  edge: 1
