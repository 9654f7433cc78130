title: "Guided noise, Table 4: IoU before fine-tuning"
metrics: [iou]
data:
  Columbia: [columbia]
  COVERAGE: [coverage]
  CASIA v1+v2: [casia1, casia2]
  NIST16: [nist16]
  IMD2020: [imd2020]
note: >-
  The paper's F1 and IoU cannot both be scores of the forged class. Its F1 is most likely the mean
  of both classes', so it is compared with f1_macro.
rows:
  model=guided_noise:
    name: Guided noise
    figures: {Columbia: [0.674], COVERAGE: [0.489], CASIA v1+v2: [0.308], NIST16: [0.249], IMD2020: [0.17]}
rivals:
  ManTra: {Columbia: [0.258], COVERAGE: [0.186], CASIA v1+v2: [0.08], NIST16: [0.054], IMD2020: [0.124]}
  SPAN: {Columbia: [0.39], COVERAGE: [0.105], CASIA v1+v2: [0.112], NIST16: [0.156], IMD2020: [0.1]}
  PSCC: {Columbia: [0.36], COVERAGE: [0.13], CASIA v1+v2: [0.232], NIST16: [0.108], IMD2020: [0.12]}
  MVSS: {Columbia: [0.573], COVERAGE: [0.384], CASIA v1+v2: [0.397], NIST16: [0.239], IMD2020: [0.192]}
  HiFi: {Columbia: [0.772], COVERAGE: [0.301], CASIA v1+v2: [0.263], NIST16: [0.242], IMD2020: [0.08]}
  EVP: {Columbia: [0.213], COVERAGE: [0.083], CASIA v1+v2: [0.421], NIST16: [0.16], IMD2020: [0.183]}
