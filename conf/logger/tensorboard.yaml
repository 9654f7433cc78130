_target_: lightning.pytorch.loggers.TensorBoardLogger
name: tensorboard
version: ""  # a resumed run continues the same curves
default_hp_metric: false
