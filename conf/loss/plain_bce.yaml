_target_: forgeloc.losses.Objective
terms:
  bce:
    _target_: forgeloc.losses.BCE
    balanced: false
weights:
  bce: 1
