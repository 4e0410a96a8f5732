# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.coco.Coco
  root: ???
  images: null
  classes: null
  ood_classes: []
  group: folder
  skip_bad: false
  score_at: labels
  zoom: 0.2

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 60}
