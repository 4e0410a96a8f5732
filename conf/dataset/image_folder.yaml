# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: cnn

dataset:
  _target_: uqrun.data.readers.image_folder.ImageFolder
  root: ???
  classes: null
  ignore: []
  ood_classes: []
  group: folder
  skip_bad: false
  shift: 2

trainer:
  batch_size: 32

suggested:
  dataset: {epochs: 20}
