_target_: uqrun.calibration.scaling.Vector
