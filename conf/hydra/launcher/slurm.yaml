defaults:
  - submitit_slurm

timeout_min: 240
signal_delay_s: 120
cpus_per_task: 4
max_num_timeout: ${max_requeues}
additional_parameters:
  requeue: true
