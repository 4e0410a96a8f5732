# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.benchmark.Benchmark
  folder: ADEChallengeData2016
  source: http://sceneparsing.csail.mit.edu
  splits: {train: training, test: validation}
  images: images/{split}
  masks: annotations/{split}
  names: null
  image_ending: .jpg
  mask_ending: .png
  group: null
  classes: 151  # named by their ids, as objectInfo150.txt lists them
  ids: null
  ignore: [0]
  tile: [512, 512]
  ood_classes: []
  colors: []
  skip_bad: false
  score_at: labels
  flip: true
  scale: [0.5, 2]

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 50}
