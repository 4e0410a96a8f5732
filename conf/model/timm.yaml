_target_: uqrun.models.from_timm.timm_classifier
name: resnet18
pretrained: true
dropout: 0.2
dropout_after: []
