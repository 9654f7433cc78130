# @package _global_
defaults:
  - /paper_data/aismsnet_table2/casia2
