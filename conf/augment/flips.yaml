horizontal:
  _target_: albumentations.HorizontalFlip
vertical:
  _target_: albumentations.VerticalFlip
