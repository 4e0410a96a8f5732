_target_: uqrun.methods.baseline.Baseline
