_target_: null
# Unused, and here so that a sweep which includes none can set them.
alpha: 0.1
per_class: false
