# @package _global_
defaults:
  - override /model: resnet
  - override /optimizer: sgd
  - override /dataset: cifar10
  - override /method: baseline

dataset:
  shift: 4
optimizer:
  schedule: cosine
trainer:
  epochs: 100
  batch_size: 128

suggested:
  resnet: {dropout: 0}
  sgd: {lr: 0.1, weight_decay: 5e-4, nesterov: true}
