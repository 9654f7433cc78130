title: "Guided noise, Table 5: after fine-tuning"
metrics: [f1_macro, auc]
data:
  COVERAGE: [coverage]
  CASIA v1: [casia1]
note: >-
  The paper's F1 and IoU cannot both be scores of the forged class. Its F1 is most likely the mean
  of both classes', so it is compared with f1_macro.
rows:
  model=guided_noise:
    name: Guided noise
    figures: {COVERAGE: [0.873, 0.974], CASIA v1: [0.692, 0.898]}
rivals:
  SPAN: {COVERAGE: [0.558, 0.937], CASIA v1: [0.408, 0.838]}
  ObjectFormer: {COVERAGE: [0.758, 0.957], CASIA v1: [0.579, 0.888]}
  PSCC: {COVERAGE: [0.723, 0.941], CASIA v1: [0.554, 0.875]}
  HiFi: {COVERAGE: [0.807, 0.961], CASIA v1: [0.616, 0.885]}
