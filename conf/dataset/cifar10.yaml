# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: cnn

dataset:
  _target_: uqrun.data.readers.cifar10.Cifar10
  url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
  ood: true
  ood_url: http://ufldl.stanford.edu/housenumbers/test_32x32.mat
  flip: true
  shift: 3

trainer:
  batch_size: 128

suggested:
  dataset: {epochs: 30, size: [32, 32], mean: [0.4914, 0.4822, 0.4465], std: [0.247, 0.2435, 0.2616]}
