title: "AMSEANet, Table 5: other losses"
metrics: [f1_pooled, precision_pooled, recall_pooled]
data:
  CASIA v2: [casia2]
note: >-
  The paper does not state how it averages; its F is the harmonic mean of its precision and recall, so it
  is compared with the pooled scores.
rows:
  loss=boundary:
    name: BCE + Boundary
    figures: {CASIA v2: [0.849, 0.851, 0.847]}
  loss=focal:
    name: BCE + Focal
    figures: {CASIA v2: [0.837, 0.854, 0.821]}
  loss=active_contour:
    name: BCE + Active contour
    figures: {CASIA v2: [0.859, 0.894, 0.827]}
  loss=me_dice:
    name: BCE + ME-Dice
    figures: {CASIA v2: [0.877, 0.887, 0.865]}
  loss=me_dice_squared:
    name: BCE + squared ME-Dice (our repair)
