defaults: [bce, _self_]
terms:
  edge:
    _target_: forgeloc.losses.ActiveContour
weights:
  edge: 1
