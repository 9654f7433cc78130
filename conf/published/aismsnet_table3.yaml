title: "AISMSNet, Table 3: parameters and training time"
metrics: [parameters_m, training_minutes]
data:
  its own: []
note: >-
  The layers of the paper's Table 1 give 0.105 M parameters, not the stated 5.25 M.
rows:
  model.block=32:
    name: AISMSNet, 32 px blocks
    figures: {its own: [5.25, null]}
  model.block=16:
    name: AISMSNet, 16 px blocks
  model.block=64:
    name: AISMSNet, 64 px blocks
rivals:
  VGG19: {its own: [140.61, null]}
  ResNet18: {its own: [11.31, null]}
  ResNet50: {its own: [24.03, null]}
  DenseNet121: {its own: [7.22, null]}
  AlexNet: {its own: [58.05, null]}
  GoogLeNet: {its own: [5.86, null]}
  MobileNet: {its own: [2.55, null]}
