# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.benchmark.Benchmark
  folder: cityscapes
  source: https://www.cityscapes-dataset.com
  splits: {train: train, test: val}
  images: leftImg8bit/{split}
  masks: gtFine/{split}
  names: null
  image_ending: _leftImg8bit.png
  mask_ending: _gtFine_labelIds.png
  group: folder
  classes: null
  ids:
    7: road
    8: sidewalk
    11: building
    12: wall
    13: fence
    17: pole
    19: traffic light
    20: traffic sign
    21: vegetation
    22: terrain
    23: sky
    24: person
    25: rider
    26: car
    27: truck
    28: bus
    31: train
    32: motorcycle
    33: bicycle
  ignore: [0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30]
  crop: [512, 1024]
  ood_classes: []
  colors: []
  skip_bad: false
  score_at: labels
  flip: true
  zoom: 0.2

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 50, size: [1024, 2048]}
