defaults: [flips, _self_]
affine:
  _target_: albumentations.Affine
  scale: [0.8, 1.2]
  keep_ratio: true
  rotate: [-15, 15]
  border_mode: 4  # reflect: constant padding would add edges that are not in the mask
