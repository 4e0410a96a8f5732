_target_: uqrun.losses.logits.CrossEntropy
class_weights: none
