# @package _global_
defaults:
  - override /dataset: muad
  - override /method: mc_dropout

loss:
  class_weights: enet
optimizer:
  schedule: step

suggested:
  adam: {lr: 1e-3, weight_decay: 2e-4}
  mc_dropout: {masks: independent}
