_target_: uqrun.training.optimizers.Adam
lr: ${auto_if_fine_tuning:${oc.select:suggested.adam.lr,1e-3}}
backbone_lr: null
weight_decay: ${oc.select:suggested.adam.weight_decay,0}
schedule: one_cycle
step_epochs: 20
step_factor: 0.1
