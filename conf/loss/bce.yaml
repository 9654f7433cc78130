_target_: forgeloc.losses.Objective
terms:
  bce:
    _target_: forgeloc.losses.BCE
weights:
  bce: 2
  gaussian: 100  # the regularizer of AMSEANet's smooth filters
