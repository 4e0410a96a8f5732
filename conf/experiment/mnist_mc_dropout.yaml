# @package _global_
defaults:
  - override /model: cnn
  - override /optimizer: sgd
  - override /dataset: mnist
  - override /method: mc_dropout

dataset:
  shift: 0
  rotate: 0
  zoom: 0
optimizer:
  schedule: constant
trainer:
  epochs: 10
  batch_size: 64

suggested:
  cnn: {batch_norm: false}
  sgd: {lr: 0.01, momentum: 0.5}
  mc_dropout: {masks: independent}
