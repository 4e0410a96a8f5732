# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.muad.Muad
  full: false
  test_sets: [ood]
  check_counts: true
  ood_classes: []
  flip: true

trainer:
  batch_size: 10

suggested:
  dataset: {epochs: 50, size: [256, 512]}
