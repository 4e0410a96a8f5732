defaults:
  - _self_
  - model: small_unet
  - optimizer: adam
  - loss: cross_entropy
  - trainer: auto
  - calibration: none
  - conformal: none
  - dataset: toy_roads
  - method: mc_dropout
  - saved_run: null  # weights=RUN_DIR sets this, to make that run's settings the defaults
  - experiment: null
  - override hydra/help: uqrun
  - override hydra/job_logging: none

seed: 0
num_estimators: null
member: 0
weights: null
start_from: null
weights_key: null
scores: null
feature_layer: null
risk: null
false_alarms: 0.05
tests: {}
shifts: []
severities: [1, 2, 3, 4, 5]
data_dir: ${oc.env:UQRUN_DATA,data}
cache_dir: ${user_cache:}/uqrun
output_dir: outputs
save_predictions: false
figures: true
tensorboard: false
trackers: []
extra_metrics: {}
retrain: false
prepare: false
trust_code: false
max_requeues: 100

# Data sets and presets put values here that suit one option only, such as SGD's momentum. That option's file reads
# them, so they never reach another option that is chosen on the command line.
suggested: {}

hydra:
  run:
    # Hydra makes a folder for every rank, but only the leader's is used.
    dir: ${if_leader:${trainer.distributed},${output_dir}/${launch:},${cache_dir}/ranks}
  sweep:
    dir: ${if_leader:${trainer.distributed},${output_dir}/${launch:},${cache_dir}/ranks}
    subdir: ${hydra.job.num}
  output_subdir: null  # uqrun writes .hydra itself, once it holds the folder
  job:
    name: uqrun
    chdir: false
    env_set:
      UQRUN_LAUNCH: ${launch:}
  hydra_logging:  # Hydra's own default would also show every library's INFO lines
    root: {level: WARNING}
    loggers:
      hydra: {level: INFO}
      hydra_plugins: {level: INFO}
      timm: {level: ERROR}
  callbacks:
    sweep:
      _target_: uqrun.cli.run.SweepWatcher
