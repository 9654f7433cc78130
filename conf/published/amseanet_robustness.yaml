title: "AMSEANet: robustness to JPEG, noise and resizing"
metrics: [f1_pooled, precision_pooled, recall_pooled]
data:
  CASIA v2: [casia2]
  Columbia: [columbia]
  NIST16: [nist16]
note: >-
  The paper does not state how it averages; its F is the harmonic mean of its precision and recall, so it
  is compared with the pooled scores. Its results under attack exist only as plots.
rows:
  model=amseanet:
    name: AMSEANet
    figures: {CASIA v2: [0.877, 0.887, 0.865], Columbia: [0.964, 0.965, 0.963], NIST16: [0.919, 0.917, 0.921]}
