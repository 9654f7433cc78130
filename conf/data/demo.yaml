defaults:
  - options
  - _self_
  - override /budget@_global_.budget: demo
layout: demo
root: null  # generated in the run directory
