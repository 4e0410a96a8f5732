# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.manifest.MaskManifest
  file: ???
  columns: null
  classes: null
  ids: null
  ignore: [255]
  ood_classes: []
  colors: []
  group: null
  skip_bad: false
  score_at: labels
  zoom: 0.2

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 60}
