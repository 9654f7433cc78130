defaults: [plain_bce, _self_]
terms:
  dice:
    _target_: forgeloc.losses.Dice
weights:
  dice: 1
  gaussian: 100  # only AMSEANet has this regularizer
