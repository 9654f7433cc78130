"""Training with Lightning: data plans, datasets, modules, callbacks and the training job."""
