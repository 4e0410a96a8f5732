#!/usr/bin/env bash
# One run, or an array with one seed to a task, from an environment in which uqrun is installed:
#   sbatch scripts/job.sbatch dataset=muad method=mc_dropout
#   sbatch --array=0-2 scripts/job.sbatch dataset=muad method=mc_dropout
#   sbatch --ntasks-per-node=4 --gpus-per-node=4 scripts/job.sbatch trainer=ddp dataset=muad_full
#   sbatch --gpus-per-node=0 scripts/job.sbatch dataset=mnist
#SBATCH --job-name=uqrun
#SBATCH --time=4:00:00
#SBATCH --cpus-per-task=4
# --gpus-per-task would hide the cards from each other, which often breaks NCCL.
#SBATCH --gpus-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
# uqrun saves and requeues itself on this signal, which reaches it only through srun.
#SBATCH --signal=USR2@120
set -euo pipefail

# A requeued job keeps its ids, and so its folder and what retrain=true has already trained.
name="slurm-${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"
# --wait ends the other ranks if one dies before they have met. From then on uqrun watches them itself.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=60 uqrun "$@" \
    ${SLURM_ARRAY_TASK_ID:+"seed=$SLURM_ARRAY_TASK_ID"} "hydra.job.env_set.UQRUN_LAUNCH=$name" \
    "hydra.run.dir=\${output_dir}/$name${SLURM_ARRAY_TASK_ID:+/$SLURM_ARRAY_TASK_ID}"
