title: "AMSEANet, Table 3: modules"
metrics: [f1_pooled, precision_pooled, recall_pooled]
data:
  CASIA v2: [casia2]
note: >-
  The paper does not state how it averages; its F is the harmonic mean of its precision and recall, so it
  is compared with the pooled scores.
rows:
  ablation=baseline:
    name: Baseline
    figures: {CASIA v2: [0.709, 0.703, 0.715]}
  ablation=me_dice_only:
    name: ME-Dice
    figures: {CASIA v2: [0.787, 0.794, 0.781]}
  ablation=esffm_only:
    name: ME-Dice + ESFFM
    figures: {CASIA v2: [0.811, 0.801, 0.821]}
  ablation=mgfa_only:
    name: ME-Dice + MGFA
    figures: {CASIA v2: [0.804, 0.81, 0.798]}
  ablation=csdrf_only:
    name: ME-Dice + CSDRF
    figures: {CASIA v2: [0.834, 0.837, 0.832]}
  ablation=no_esffm:
    name: ME-Dice + CSDRF + MGFA
    figures: {CASIA v2: [0.852, 0.859, 0.845]}
  ablation=no_mgfa:
    name: ME-Dice + CSDRF + ESFFM
    figures: {CASIA v2: [0.863, 0.869, 0.858]}
  ablation=no_csdrf:
    name: ME-Dice + MGFA + ESFFM
    figures: {CASIA v2: [0.839, 0.835, 0.843]}
  ablation=full:
    name: All
    figures: {CASIA v2: [0.877, 0.887, 0.865]}
