_target_: uqrun.calibration.scaling.Structured
