_target_: uqrun.methods.mc_dropout.McDropout
masks: ${oc.select:suggested.mc_dropout.masks,stratified}
last_layer: false
