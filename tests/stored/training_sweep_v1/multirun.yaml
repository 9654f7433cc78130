hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${hydra.job.name}_${now:%f}
  sweep:
    dir: training_sweep_v1
    subdir: ${row_name:${hydra.sweep.dir},${hydra.overrides.task}}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    formatters:
      simple:
        format: '%(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    disable_existing_loggers: false
    loggers:
      httpx:
        level: WARNING
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks:
    sweep:
      _target_: forgeloc.sweep.Sweep
  output_subdir: null
  overrides:
    hydra:
    - hydra.sweep.dir=training_sweep_v1
    - hydra.mode=MULTIRUN
    task:
    - model=aismsnet_dense
    - data=manifest
    - data.root=data
    - budget=smoke
    - trainer.accelerator=cpu
    - trainer.precision=32-true
    - loss=dice,plain_bce
  job:
    name: train
    chdir: null
    override_dirname: budget=smoke,data.root=data,data=manifest,loss=dice,plain_bce,model=aismsnet_dense,trainer.accelerator=cpu,trainer.precision=32-true
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: .
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: forgeloc.conf
      schema: pkg
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      experiment: null
      attack: none
      ablation: null
      protocol: null
      model: aismsnet_dense
      data: manifest
      augment: dihedral
      loss: dice
      budget: smoke
      logger: csv
      trainer: default
      paper_data: None/manifest
      recipe: aismsnet_dense/smoke
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: stdout
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
tests: {}
seed: 0
workers: auto
compile: auto
init: null
checkpoint: null
cost: false
test: true
mix: {}
localizer: network
reference: register
fit:
  epochs: 2
  batch_size: 2
  steps_per_epoch: 2
  max_images_per_epoch: null
  minutes: null
  crop: 32
  crop_step: 1
  authentic: true
  balance_kinds: false
schedule:
  shape: cosine
  warmup: 0.03
trainer:
  _target_: lightning.Trainer
  accelerator: cpu
  devices: 1
  precision: 32-true
  gradient_clip_val: null
  num_sanity_val_steps: 0
  enable_progress_bar: false
  enable_model_summary: false
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  name: logs
budget:
  name: smoke
loss:
  _target_: forgeloc.losses.Objective
  terms:
    bce:
      _target_: forgeloc.losses.BCE
      balanced: false
    dice:
      _target_: forgeloc.losses.Dice
  weights:
    bce: 1
    dice: 1
    gaussian: 100
augment:
  dihedral:
    _target_: albumentations.D4
data:
  name: ${.layout}
  layout: manifest
  root: data
  base: null
  mask_colour: null
  trust_masks: false
  kinds: null
  split_file: null
  shares: null
  counts: null
  split_seed: 0
  weight: 1
model:
  name: aismsnet_dense
  _target_: forgeloc.models.aismsnet.DenseSiamese
  width: 4
input:
  size: null
  max_side: 1024
  tile: 1024
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 0.003
attack: {}
