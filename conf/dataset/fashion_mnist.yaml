# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: cnn

dataset:
  _target_: uqrun.data.readers.idx.Idx
  folder: FashionMNIST
  url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
  ood: true
  ood_url: https://ossci-datasets.s3.amazonaws.com/mnist
  flip: true
  shift: 1

trainer:
  batch_size: 256

suggested:
  dataset: {epochs: 10, size: [28, 28], mean: [0.286], std: [0.353]}
  adam: {lr: 3e-3}
  adamw: {lr: 3e-3}
