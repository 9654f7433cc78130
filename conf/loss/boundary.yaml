defaults: [bce, _self_]
terms:
  edge:
    _target_: forgeloc.losses.Boundary
weights:
  edge: 0.01
