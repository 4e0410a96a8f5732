_target_: uqrun.methods.variational.Variational
layers: last
prior_std: 1.0
initial_std: 0.02
