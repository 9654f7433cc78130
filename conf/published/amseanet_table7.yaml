title: "AMSEANet, Table 7: size and speed"
metrics: [parameters_m, gmacs, fps]
data:
  RTX 5070 Ti: []
note: >-
  The paper's FLOPs are read as multiply-accumulates.
rows:
  model=amseanet:
    name: AMSEANet
    figures: {RTX 5070 Ti: [52.08, 124.86, 35.1]}
rivals:
  MVSS-Net: {RTX 5070 Ti: [146.88, 40.89, 37.3]}
  ManTra-Net: {RTX 5070 Ti: [3.8, 67.9, 26.4]}
  PSCC-Net: {RTX 5070 Ti: [2.75, 105.72, 40.7]}
