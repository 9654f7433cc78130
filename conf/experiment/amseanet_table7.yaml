# @package _global_
# Size and speed; nothing is trained.
experiment: amseanet_table7
cost: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: amseanet
