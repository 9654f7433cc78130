page: {_target_: forgeloc.training.detector_augment.EmbedInPage, p: 0.025}
degrade: {_target_: forgeloc.training.detector_augment.Degrade, p: 0.4}
scale: {_target_: forgeloc.training.detector_augment.ScaleToCrop, p: 1, reduction_probability: 0.3}
tone: {_target_: forgeloc.training.detector_augment.JitterTone, p: 0.08}
horizontal: {_target_: albumentations.HorizontalFlip}
grey: {_target_: albumentations.ToGray, p: 0.03}
