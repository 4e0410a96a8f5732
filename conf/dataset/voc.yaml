# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.benchmark.Benchmark
  folder: VOCdevkit/VOC2012
  source: http://host.robots.ox.ac.uk/pascal/VOC/voc2012
  splits: {train: train, test: val}
  images: JPEGImages
  masks: SegmentationClass
  names: ImageSets/Segmentation/{split}.txt
  image_ending: .jpg
  mask_ending: .png
  group: null
  classes: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse,
    motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]
  ids: null
  ignore: [255]
  tile: [512, 512]
  ood_classes: []
  colors: []
  skip_bad: false
  score_at: labels
  flip: true
  zoom: 0.2

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 50}
