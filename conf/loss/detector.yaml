# Boundary-weighted BCE, Dice on forged images, and BCE on the image logit.
_target_: forgeloc.losses.Objective
terms:
  bce: {_target_: forgeloc.losses.BCE, boundary_weight: 6}
  dice: {_target_: forgeloc.losses.Dice, smoothing: 1}
  image: {_target_: forgeloc.losses.TopK}
weights: {bce: 2, dice: 1, image: 0.25}
