_target_: uqrun.methods.swag.Swag
epochs: 10
lr: 0.01
weight_decay: 1e-4
rank: 20
refresh_batches: 20
