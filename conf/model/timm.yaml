_target_: uqrun.models.from_timm.timm_classifier
name: resnet18
pretrained: true
dropout: 0.2
dropout_after: []
# uqrun settles `auto` before the run, which stores the outcome.
normalise: ${auto_unless_set:mean,false}
min_size: ${auto_unless_set:size,0}
native_size: ${auto_unless_set:size,false}
