# @package _global_
# Trains the streams of the fusion detector; see docs/recipe.md.
defaults:
  - /data@mix.casia2: casia2
  - /data@mix.cocoglide: cocoglide
  - /data@mix.synthetic_voc: synthetic
  - /data@mix.synthetic_duts: synthetic
  - /data@mix.synthetic_camera: synthetic
  - /data@mix.synthetic_casia2: synthetic
  - _self_
  - override /data: casia1
  - override /stream: small

experiment: detector

# The weights are percentages of the training examples.
data: {weight: 5.9, authentic_share: 0.31}
mix:
  casia2: {weight: 29.2, authentic_share: 0.325}
  cocoglide: {weight: 4.9, authentic_share: 0.34}
  synthetic_voc:
    <<: &whole_photos
      size: null
      kinds: {splice: 0.217, copy-move: 0.095, removal: 0.068, authentic: 0.22}
    source_layout: voc
    root: ${oc.env:FORGELOC_DATA,data}/voc
    weight: 27.6
  synthetic_duts:
    <<: *whole_photos
    source_layout: duts
    root: ${oc.env:FORGELOC_DATA,data}/duts
    weight: 16.2
  synthetic_camera:
    <<: *whole_photos
    root: ${oc.env:FORGELOC_DATA,data}/camera
    weight: 8.4
  synthetic_casia2:
    <<: *whole_photos
    source_layout: casia2
    root: ${mix.casia2.root}
    weight: 7.8

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      stream: scout,small,large
