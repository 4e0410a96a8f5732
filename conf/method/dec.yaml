# @package _global_
defaults:
  - override /loss: dec

method:
  _target_: uqrun.methods.dec.Dec
