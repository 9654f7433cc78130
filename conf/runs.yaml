# Common to train and evaluate. The job, not Hydra, writes the config and the log, after it has
# checked that the run directory does not belong to another config.
tests: {}  # additional test sets: +data@tests.coverage=coverage

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${hydra.job.name}_${now:%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_sweep_${now:%f}
    subdir: ${row_name:${hydra.sweep.dir},${hydra.overrides.task}}
  callbacks:
    output_directory:
      _target_: forgeloc.hydra_utils.OutputDirectoryCallback
    sweep:
      _target_: forgeloc.hydra_utils.SweepCallback
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
    loggers:
      httpx:
        level: WARNING
