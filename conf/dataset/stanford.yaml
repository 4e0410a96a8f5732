# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.stanford.Stanford
  url: http://dags.stanford.edu/data/iccv09Data.tar.gz
  check_counts: true
  ood_classes: []
  flip: true
  zoom: 0.2
  held_out: 0.2

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 60, size: [240, 320]}
