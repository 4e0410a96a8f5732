# @package _global_
defaults:
  - /dataset_defaults@dataset
  - override /model: small_unet

dataset:
  _target_: uqrun.data.readers.muad.Muad
  full: true
  test_sets: [ood, test_id_low_adv, test_id_high_adv, test_ood_low_adv, test_ood_high_adv]
  check_counts: true
  crop: [512, 1024]
  ood_classes: []
  flip: true

trainer:
  batch_size: 8

suggested:
  dataset: {epochs: 50, size: [1024, 2048]}
  mcbn: {mc_batch_size: 8}
