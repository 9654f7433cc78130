# Repeats a run from its config.yaml: --config-dir RUN_DIR --config-name repeat
defaults:
  - runs
  - config
  - _self_
  - override hydra/job_logging: stdout
