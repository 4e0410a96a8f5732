# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.toy_roads.ToyRoads
  images: 256
  size: [48, 96]
  flip: true

trainer:
  epochs: 6
  batch_size: 8

suggested:
  small_unet: {width: 16}
  adam: {lr: 5e-3}
  adamw: {lr: 5e-3}
