title: "AMSEANet, Table 6: fusions"
metrics: [f1_pooled, precision_pooled, recall_pooled]
data:
  CASIA v1: [casia1]
  Columbia: [columbia]
note: >-
  The paper does not state how it averages; its F is the harmonic mean of its precision and recall, so it
  is compared with the pooled scores.
rows:
  model.fusion=none:
    name: Normal
    figures: {CASIA v1: [0.745, 0.835, 0.672], Columbia: [0.941, 0.962, 0.922]}
  model.fusion=srm_add:
    name: SRM-AddHF
    figures: {CASIA v1: [0.738, 0.783, 0.698], Columbia: [0.932, 0.923, 0.941]}
  model.fusion=srm_catdiff:
    name: SRM-CatDiff
    figures: {CASIA v1: [0.755, 0.828, 0.695], Columbia: [0.942, 0.964, 0.922]}
  model.fusion=gauss_add:
    name: GaussFix-AddHF
    figures: {CASIA v1: [0.735, 0.805, 0.676], Columbia: [0.903, 0.878, 0.93]}
  model.fusion=asf_add_hf:
    name: LS-AddHF
    figures: {CASIA v1: [0.762, 0.833, 0.702], Columbia: [0.943, 0.963, 0.923]}
  model.fusion=asf_add_lf:
    name: LS-AddLF
    figures: {CASIA v1: [0.757, 0.806, 0.713], Columbia: [0.945, 0.95, 0.939]}
  model.fusion=paper:
    name: As published
    figures: {CASIA v1: [0.767, 0.867, 0.687], Columbia: [0.953, 0.964, 0.942]}
  model.fusion=bands:
    name: Bands (our repair)
