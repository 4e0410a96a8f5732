_target_: uqrun.methods.ensemble.Ensemble
