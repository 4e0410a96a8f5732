_target_: uqrun.calibration.conformal.Aps
alpha: 0.1
penalty: 0.01
free: 1
per_class: false
