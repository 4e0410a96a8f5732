"""This process's place among those that torchrun or srun started. Read before torch is imported."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    rank: int = 0
    world: int = 1
    local_rank: int = 0


def place(distributed: bool) -> Place:
    """SLURM tasks count as ranks only under trainer=ddp, since srun also starts independent runs."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return Place(int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0)))
    if distributed and "SLURM_STEP_NUM_TASKS" in env:
        return Place(int(env["SLURM_PROCID"]), int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_LOCALID"]))
    return Place()
