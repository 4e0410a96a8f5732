_target_: uqrun.calibration.conformal.Threshold
alpha: 0.1
