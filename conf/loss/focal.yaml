defaults: [bce, _self_]
terms:
  edge:
    _target_: forgeloc.losses.Focal
weights:
  edge: 1
