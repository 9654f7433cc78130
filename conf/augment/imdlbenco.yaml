# IMDLBenCo's training transforms, without its rescaling, copy-move and inpainting.
horizontal:
  _target_: albumentations.HorizontalFlip
vertical:
  _target_: albumentations.VerticalFlip
brightness:
  _target_: albumentations.RandomBrightnessContrast
  brightness_limit: 0.1
  contrast_limit: 0.1
  p: 1
jpeg:
  _target_: albumentations.ImageCompression
  quality_range: [70, 100]
  p: 0.2
rotation:
  _target_: albumentations.RandomRotate90
  p: 0.5
blur:
  _target_: albumentations.GaussianBlur
  blur_limit: [3, 7]
  sigma_limit: [0.8, 1.4]
  p: 0.2
