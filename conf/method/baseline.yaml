_target_: uqrun.methods.base.Baseline
