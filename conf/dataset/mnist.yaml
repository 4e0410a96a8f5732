# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: lenet
  - override /optimizer: adamw

dataset:
  _target_: uqrun.data.readers.idx.Idx
  folder: MNIST
  url: https://ossci-datasets.s3.amazonaws.com/mnist
  ood: true
  ood_url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
  shift: 1
  rotate: 8
  zoom: 0.1

trainer:
  batch_size: 256

suggested:
  dataset: {epochs: 20, size: [28, 28], mean: [0.1307], std: [0.3081]}
  adam: {lr: 1e-2}
  adamw: {lr: 1e-2, weight_decay: 0.1}
  lenet: {dropout: 0.05}
