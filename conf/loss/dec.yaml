_target_: uqrun.losses.evidential.Evidential
class_weights: none
risk: log
evidence: exp
kl_weight: 0.01
anneal_epochs: 0
