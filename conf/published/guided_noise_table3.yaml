title: "Guided noise, Table 3: AUC and F1 before fine-tuning"
metrics: [f1_macro, auc]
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
    figures: {Columbia: [0.845, 0.939], COVERAGE: [0.757, 0.914], CASIA v1+v2: [0.665, 0.894], NIST16: [0.478, 0.869], IMD2020: [0.589, 0.802]}
rivals:
  ManTra: {Columbia: [0.357, 0.824], COVERAGE: [0.275, 0.819], CASIA v1+v2: [0.13, 0.817], NIST16: [0.088, 0.795], IMD2020: [0.183, 0.748]}
  SPAN: {Columbia: [0.815, 0.936], COVERAGE: [0.535, 0.922], CASIA v1+v2: [0.336, 0.797], NIST16: [0.29, 0.84], IMD2020: [0.145, 0.75]}
  PSCC: {Columbia: [0.935, 0.982], COVERAGE: [0.498, 0.847], CASIA v1+v2: [0.363, 0.829], NIST16: [0.357, 0.855], IMD2020: [0.197, 0.806]}
  MVSS: {Columbia: [0.661, 0.809], COVERAGE: [0.483, 0.754], CASIA v1+v2: [0.616, 0.804], NIST16: [0.291, 0.66], IMD2020: [0.26, 0.643]}
  EMT: {Columbia: [0.561, 0.832], COVERAGE: [0.353, 0.812], CASIA v1+v2: [0.459, 0.856]}
  HiFi: {Columbia: [0.906, 0.984], COVERAGE: [0.676, 0.925], CASIA v1+v2: [0.638, 0.866], NIST16: [0.285, 0.811], IMD2020: [0.532, 0.76]}
  EVP: {Columbia: [0.277, 0.791], COVERAGE: [0.569, 0.716], CASIA v1+v2: [0.114, 0.862], NIST16: [0.21, 0.775], IMD2020: [0.233, 0.811]}
  Zhou: {Columbia: [0.47, 0.897], COVERAGE: [0.262, 0.729], CASIA v1+v2: [0.338, 0.836], IMD2020: [0.242, 0.642]}
