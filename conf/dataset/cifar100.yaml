# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: resnet

dataset:
  _target_: uqrun.data.readers.cifar100.Cifar100
  url: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
  ood: true
  ood_url: http://ufldl.stanford.edu/housenumbers/test_32x32.mat
  flip: true
  shift: 3

trainer:
  batch_size: 128

suggested:
  dataset: {epochs: 30, size: [32, 32], mean: [0.5071, 0.4865, 0.4409], std: [0.2673, 0.2564, 0.2762]}
