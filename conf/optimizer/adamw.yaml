_target_: uqrun.training.optimizers.AdamW
lr: ${auto_if_fine_tuning:${oc.select:suggested.adamw.lr,1e-3}}
backbone_lr: null
weight_decay: ${oc.select:suggested.adamw.weight_decay,0.01}
schedule: one_cycle
step_epochs: 20
step_factor: 0.1
