_target_: uqrun.calibration.scaling.Temperature
