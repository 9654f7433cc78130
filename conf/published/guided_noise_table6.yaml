title: "Guided noise, Table 6: small regions"
metrics: [f1_macro, auc]
data:  # with by_size, each value is a limit on the region size in percent
  five sets under 1%: [1]
  five sets under 5%: [5]
  five sets under 10%: [10]
by_size: true
note: >-
  The paper's F1 and IoU cannot both be scores of the forged class. Its F1 is most likely the mean
  of both classes', so it is compared with f1_macro.
rows:
  model=guided_noise:
    name: Guided noise
    figures: {five sets under 1%: [0.558, 0.871], five sets under 5%: [0.641, 0.903], five sets under 10%: [0.667, 0.909]}
rivals:
  MVSS: {five sets under 1%: [0.389, 0.648], five sets under 5%: [0.509, 0.758], five sets under 10%: [0.549, 0.778]}
  PSCC: {five sets under 1%: [0.529, 0.829], five sets under 5%: [0.552, 0.836], five sets under 10%: [0.565, 0.838]}
  HiFi: {five sets under 1%: [0.532, 0.812], five sets under 5%: [0.543, 0.817], five sets under 10%: [0.552, 0.818]}
