_target_: uqrun.losses.logits.Dice
class_weights: none
