_target_: uqrun.losses.logits.Focal
class_weights: none
gamma: 2.0
