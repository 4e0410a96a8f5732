_target_: uqrun.training.optimizers.Sgd
lr: ${oc.select:suggested.sgd.lr,0.05}
weight_decay: ${oc.select:suggested.sgd.weight_decay,0}
momentum: ${oc.select:suggested.sgd.momentum,0.9}
schedule: one_cycle
step_epochs: 20
step_factor: 0.1
