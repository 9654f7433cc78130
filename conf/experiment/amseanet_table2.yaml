# @package _global_
# AMSEANet against the classical methods, one model per dataset.
experiment: amseanet_table2
evaluation_size: 256

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: amseanet,noi,cfa
      data: casia2,columbia,nist16
