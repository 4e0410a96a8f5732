_target_: uqrun.methods.laplace.Laplace
prior_precision: null
