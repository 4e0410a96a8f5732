_target_: null
alpha: 0.1  # unused; here so that a sweep which includes none can set it
