# @package _global_
# AMSEANet, Table 3.
model: {csdrf: false, esffm: false, mgfa: true}
