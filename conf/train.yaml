defaults:
  - runs
  - _self_
  - trainer: default
  - logger: csv
  - budget: paper
  - loss: me_dice
  - augment: amseanet
  - data: casia2
  - model: amseanet
  - protocol: null
  - optional budget_defaults: ${budget}  # the budget's changes to every model
  - optional recipe: ${model}/${budget}  # the budget's changes to the model's defaults
  - stream: null  # a network of the fusion detector, with its training settings
  - optional stream_budget: ${stream}/${budget}
  - ablation: null
  - attack: none
  - experiment: null
  - optional paper_data: ${experiment}/${data}  # the paper's split and test sets for this dataset
  - override hydra/job_logging: stdout

seed: 0
workers: auto
compile: auto  # torch.compile: true, false, or auto (long runs on suitable hardware)
init: null  # a run directory or checkpoint to fine-tune
extend: false  # continue the run in this directory with a larger fit.epochs or fit.minutes
checkpoint: null  # test this model and skip training
cost: false  # only measure parameters, MACs and speed
test: true  # false leaves the test images unscored, for tuning on validation data
evaluation_size: null  # resize test maps and masks to this square size before scoring
mix: {}  # additional training data: +data@mix.synthetic=synthetic mix.synthetic.weight=2

localizer: network
reference: null  # register or stretch, for a model that takes the original image as reference

fit:
  epochs: ???
  batch_size: ???
  steps_per_epoch: null  # null: one pass over the training images
  max_images_per_epoch: null
  minutes: null  # time limit
  crop: null  # size in pixels of the square training crops
  crop_step: 1  # 16 aligns crops with the JPEG grid, as in uncropped images
  authentic: true  # train on authentic images too
  balance_kinds: false  # sample each kind of image equally often
  independent_augmentation: true  # false: all transforms make the same draw, as up to version 0.5

schedule:
  shape: ???  # cosine, halving, trapezoid or constant
  warmup: 0
