# The eight combinations of flips and 90° rotations.
dihedral:
  _target_: albumentations.D4
