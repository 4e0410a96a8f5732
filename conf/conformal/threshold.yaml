_target_: uqrun.calibration.conformal.Threshold
alpha: 0.1
per_class: false
