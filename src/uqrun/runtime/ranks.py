"""This process's place among those that torchrun or srun started. It needs no torch."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    rank: int = 0
    world: int = 1
    local_rank: int = 0


def place(*, distributed: bool) -> Place:
    """SLURM's tasks are ranks only under trainer=ddp, since srun also starts independent runs."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return Place(
            rank=int(env["RANK"]),
            world=int(env["WORLD_SIZE"]),
            local_rank=int(env.get("LOCAL_RANK", 0)),
        )
    if distributed and "SLURM_STEP_NUM_TASKS" in env:
        return Place(
            rank=int(env["SLURM_PROCID"]),
            world=int(env["SLURM_STEP_NUM_TASKS"]),
            local_rank=int(env["SLURM_LOCALID"]),
        )
    return Place()
