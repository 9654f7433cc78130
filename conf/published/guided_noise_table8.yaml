title: "Guided noise, Table 8: ablations"
metrics: [f1_macro, auc]
data:
  CASIA v1+v2: [casia1, casia2]
note: >-
  The paper's F1 and IoU cannot both be scores of the forged class. Its F1 is most likely the mean
  of both classes', so it is compared with f1_macro.
rows:
  ablation=rgb_only:
    name: RGB only
    figures: {CASIA v1+v2: [0.531, 0.768]}
  ablation=bayar_sum:
    name: Bayar, sum
    figures: {CASIA v1+v2: [0.569, 0.791]}
  ablation=srm_sum:
    name: SRM, sum
    figures: {CASIA v1+v2: [0.571, 0.789]}
  ablation=guided_filter_sum:
    name: Guided filter, sum
    figures: {CASIA v1+v2: [0.579, 0.792]}
  ablation=guided_noise_sum:
    name: Guided noise, sum
    figures: {CASIA v1+v2: [0.571, 0.808]}
  ablation=no_arpm:
    name: Guided noise, FAM
    figures: {CASIA v1+v2: [0.638, 0.854]}
  ablation=guided_bayar:
    name: Guided filter + Bayar, FAM, ARPM
    figures: {CASIA v1+v2: [0.557, 0.858]}
  ablation=guided_srm:
    name: Guided filter + SRM, FAM, ARPM
    figures: {CASIA v1+v2: [0.566, 0.857]}
  ablation=hrnet:
    name: HRNet backbone
    figures: {CASIA v1+v2: [0.571, 0.815]}
  ablation=full:
    name: Guided noise, FAM, ARPM
    figures: {CASIA v1+v2: [0.665, 0.894]}
