_target_: uqrun.models.from_smp.Smp
architecture: unet
encoder: ${oc.select:suggested.smp.encoder,tu-resnet18}
pretrained: true
dropout: 0.2
dropout_after: []
# uqrun settles `auto` before the run, which stores the outcome.
normalise: ${auto_unless_set:mean,false}
description: null
