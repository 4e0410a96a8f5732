_target_: uqrun.methods.sngp.Sngp
bound: 6.0
features: null
