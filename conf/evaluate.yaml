defaults:
  - runs
  - _self_
  - budget: null  # unused, but data=demo overrides this group
  - data: null  # null: the datasets that the checkpoint's run was tested on
  - protocol: null
  - attack: none
  - logger: null
  - override hydra/job_logging: stdout

checkpoint: ???  # a run or sweep directory, a file, a shipped model or a baseline
part: auto  # auto, all, train, val or test
authentic: true  # false skips authentic images, which no pixel score needs
reference: null  # register or stretch; overrides the model's alignment method
evaluation_size: null  # resize maps and masks to this square size before scoring
save_attacked: false
save_maps: false
device: null
