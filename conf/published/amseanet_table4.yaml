title: "AMSEANet, Table 4: the edge loss's parts"
metrics: [f1_pooled, precision_pooled, recall_pooled]
data:
  CASIA v2: [casia2]
note: >-
  The paper does not state how it averages; its F is the harmonic mean of its precision and recall, so it
  is compared with the pooled scores.
rows:
  loss=bce:
    name: BCE
    figures: {CASIA v2: [0.792, 0.881, 0.72]}
  loss=sobel:
    name: BCE + Sobel
    figures: {CASIA v2: [0.831, 0.917, 0.759]}
  loss=k3:
    name: BCE + k3
    figures: {CASIA v2: [0.859, 0.843, 0.876]}
  loss=k5:
    name: BCE + k5
    figures: {CASIA v2: [0.865, 0.924, 0.813]}
  loss=me_dice:
    name: BCE + ME-Dice
    figures: {CASIA v2: [0.877, 0.887, 0.865]}
  loss=me_dice_squared:
    name: BCE + squared ME-Dice (our repair)
