_target_: lightning.pytorch.loggers.WandbLogger
project: forgeloc
offline: false
