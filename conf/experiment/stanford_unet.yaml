# @package _global_
defaults:
  - override /model: smp
  - override /dataset: stanford

dataset:
  rotate: 30
  zoom: 0.3
  zoom_probability: 0.1
trainer:
  epochs: 30

suggested:
  smp: {encoder: tu-efficientnet_b0}
