_target_: uqrun.training.settings.TrainerSettings
epochs: ${oc.select:suggested.model.epochs,${oc.select:suggested.dataset.epochs,20}}
batch_size: 32  # each data set brings its own
accumulate: 1
clip: null
patience: null
select: nll
eval_batch_size: null
device: auto
precision: auto
compile: auto
distributed: false
save_minutes: 3
