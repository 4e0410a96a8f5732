# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.toy_roads.ToyRoads
  images: 256
  ood_classes: []
  flip: true

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 6, size: [48, 96]}
  small_unet: {width: 16}
  adam: {lr: 5e-3}
  adamw: {lr: 5e-3}
