_target_: uqrun.models.resnet.ResNet
dropout: ${oc.select:suggested.resnet.dropout,0.2}
