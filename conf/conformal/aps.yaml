_target_: uqrun.calibration.conformal.Aps
alpha: 0.1
per_class: false
