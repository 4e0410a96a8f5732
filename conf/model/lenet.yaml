_target_: uqrun.models.classifiers.LeNet
dropout: ${oc.select:suggested.lenet.dropout,0.1}
batch_norm: ${oc.select:suggested.lenet.batch_norm,true}
