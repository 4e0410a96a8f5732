# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.camvid.CamVid
  check_counts: true
  ood_classes: []
  flip: true
  zoom: 0.2

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 60, size: [360, 480]}
