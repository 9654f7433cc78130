_target_: lightning.Trainer
accelerator: auto
devices: 1
precision: auto
gradient_clip_val: null
num_sanity_val_steps: 0
enable_progress_bar: false
enable_model_summary: false
