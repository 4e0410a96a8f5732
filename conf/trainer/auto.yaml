_target_: uqrun.training.settings.TrainerSettings
epochs: 20  # each data set brings its own epochs and batch size
batch_size: 32
eval_batch_size: null
device: auto
precision: auto
compile: auto
distributed: false
save_minutes: 3
