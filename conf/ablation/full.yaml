# The complete model: the last row of either ablation table.
