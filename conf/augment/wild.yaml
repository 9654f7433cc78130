dihedral:
  _target_: albumentations.D4
  p: 0.1
horizontal:
  _target_: albumentations.HorizontalFlip
pages:
  _target_: forgeloc.training.whole_augment.Pages
  p: 0.03
circulate:
  _target_: forgeloc.training.whole_augment.Circulate
  p: 0.4
shrink:
  _target_: forgeloc.training.whole_augment.Shrink
  p: 0.25
