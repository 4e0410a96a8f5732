_target_: uqrun.methods.mcbn.Mcbn
mc_batch_size: ${oc.select:suggested.mcbn.mc_batch_size,32}
