page: {_target_: forgeloc.training.detector_augment.EmbedInPage, p: 0.025}
degrade: {_target_: forgeloc.training.detector_augment.Degrade, p: 0.4}
window: {_target_: forgeloc.training.detector_augment.CropWindow, p: 0.5}
resize: {_target_: forgeloc.training.detector_augment.ResizeToSquare, p: 1, size: "${input.size}"}
tone: {_target_: forgeloc.training.detector_augment.JitterTone, p: 0.3}
horizontal: {_target_: albumentations.HorizontalFlip}
transpose: {_target_: albumentations.Transpose, p: 0.06}
grey: {_target_: albumentations.ToGray, p: 0.03}
