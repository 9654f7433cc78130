title: "AISMSNet, Table 2: five metrics"
metrics: [f1, precision, recall, accuracy, mse]
data:
  mean of its datasets: []
note: >-
  Of the paper's datasets, Columbia has no originals, MICC-F220 has no masks, and one is private.
  The other methods take no original, and most of their scores are per image, not per pixel.
rows:
  ablation=as_published:
    name: AISMSNet as published
    figures: {mean of its datasets: [0.96, 0.975, 0.95, 0.986, 0.007]}
  ablation=full:
    name: AISMSNet with registration (ours)
rivals:
  Wu (DMVN): {its own: [0.8491, 0.915, 0.7918, null, null]}
  Das (ResNet50): {its own: [0.95, null, 0.94, 0.95, null]}
  Das (MobileNetV2): {its own: [0.931, null, 0.936, 0.93, null]}
  Hingrajiya (DenseNet-201): {its own: [null, null, null, 0.9412, null]}
  Ahmed (AlexNet): {its own: [null, null, null, 0.9879, null]}
  Ali (VGG-19+ELA): {its own: [null, null, null, 0.9652, null]}
  Irmawati (ResNet50+Canny): {its own: [0.904, null, null, 0.837, null]}
