defaults: [plain_bce, _self_]
terms:
  bce:
    balanced: true
