title: "AMSEANet, Table 2: comparison with other methods"
metrics: [f1_pooled, precision_pooled, recall_pooled]
data:
  CASIA v2: [casia2]
  Columbia: [columbia]
  NIST16: [nist16]
note: >-
  The paper does not state how it averages; its F is the harmonic mean of its precision and recall, so it
  is compared with the pooled scores.
rows:
  model=amseanet:
    name: AMSEANet
    figures: {CASIA v2: [0.877, 0.887, 0.865], Columbia: [0.964, 0.965, 0.963], NIST16: [0.919, 0.917, 0.921]}
  model=noi:
    name: NOI
    figures: {CASIA v2: [0.414, 0.281, 0.787], Columbia: [0.554, 0.394, 0.932], NIST16: [0.255, 0.159, 0.643]}
  model=cfa:
    name: CFA
    figures: {CASIA v2: [0.325, 0.255, 0.45], Columbia: [0.504, 0.497, 0.512], NIST16: [0.206, 0.196, 0.218]}
rivals:
  ManTra-Net: {CASIA v2: [0.797, 0.809, 0.786], Columbia: [0.864, 0.836, 0.894], NIST16: [0.839, 0.819, 0.861]}
  RRU-Net: {CASIA v2: [0.843, 0.851, 0.836], Columbia: [0.871, 0.924, 0.822], NIST16: [0.765, 0.789, 0.742]}
  C2R-Net: {CASIA v2: [0.669, 0.611, 0.741], Columbia: [0.68, 0.567, 0.848], NIST16: [0.559, 0.477, 0.675]}
  CAT-Net: {CASIA v2: [0.851, 0.833, 0.869], Columbia: [0.946, 0.941, 0.952], NIST16: [0.908, 0.924, 0.893]}
  PSCC-Net: {CASIA v2: [0.813, 0.821, 0.806], Columbia: [0.934, 0.919, 0.949], NIST16: [0.764, 0.747, 0.782]}
