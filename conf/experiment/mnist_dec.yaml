# @package _global_
defaults:
  - override /model: lenet
  - override /optimizer: adam
  - override /dataset: mnist
  - override /method: dec

shifts: [rotate]
dataset:
  shift: 1
  rotate: 0
  zoom: 0
trainer:
  epochs: 3
  batch_size: 256

suggested:
  adam: {lr: 6e-3}
  lenet: {dropout: 0, batch_norm: false}
