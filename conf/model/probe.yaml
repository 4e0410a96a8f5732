# @package _global_
model:
  _target_: uqrun.models.probe.Probe
  name: vit_small_patch14_dinov2.lvd142m
  pretrained: true
  dropout: 0.1
  # uqrun settles `auto` before the run, which stores the outcome.
  normalise: ${auto_unless_set:mean,false}
  min_size: ${auto_unless_set:size,0}
  max_size: 518

suggested:
  model: {epochs: auto}
