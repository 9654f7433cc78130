# @package _global_
# AMSEANet's modules.
experiment: amseanet_table3
evaluation_size: 256

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ablation: baseline,me_dice_only,esffm_only,mgfa_only,csdrf_only,no_esffm,no_mgfa,no_csdrf,full
