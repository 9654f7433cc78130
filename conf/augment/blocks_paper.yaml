defaults: [blocks, _self_]
blocks:
  paper: true
