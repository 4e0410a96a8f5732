_target_: uqrun.methods.tta.Tta
shift: 0.04
scale: 0.1
