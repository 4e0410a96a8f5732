_target_: uqrun.models.classifiers.CNN
dropout: 0.5
batch_norm: ${oc.select:suggested.cnn.batch_norm,true}
