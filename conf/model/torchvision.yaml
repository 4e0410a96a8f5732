_target_: uqrun.models.from_torchvision.torchvision_model
name: null
pretrained: true
dropout: 0.2
dropout_after: []
# uqrun settles `auto` before the run, which stores the outcome.
normalise: ${auto_unless_set:mean,false}
min_size: ${auto_unless_set:size,0}
native_size: ${auto_unless_set:size,false}
