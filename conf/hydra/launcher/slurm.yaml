defaults:
  - submitit_slurm

timeout_min: 240
signal_delay_s: 120
cpus_per_task: 4
gpus_per_node: ${default_gpus:${trainer.device},${.tasks_per_node},${.gres},${.gpus_per_task}}
max_num_timeout: ${max_requeues}
additional_parameters:
  requeue: true
