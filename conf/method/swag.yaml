_target_: uqrun.methods.swag.Swag
epochs: 10
lr: 0.01
rank: 20
refresh_batches: 20
