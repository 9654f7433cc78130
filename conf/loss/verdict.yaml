defaults: [dice, _self_]
terms:
  peak:
    _target_: forgeloc.losses.Peak
weights:
  peak: 0.2
