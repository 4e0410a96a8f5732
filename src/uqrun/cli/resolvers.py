"""The functions that the YAML files call as ${name:...}."""

import secrets
import time

from omegaconf import OmegaConf

from uqrun.runtime import ranks
from uqrun.storage.disk import user_cache


def register() -> str:
    """Returns the name of this launch, which its jobs share and no other command has."""
    launch = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"
    OmegaConf.register_new_resolver("launch", lambda: launch, replace=True)
    OmegaConf.register_new_resolver("user_cache", lambda: str(user_cache()), replace=True)
    OmegaConf.register_new_resolver("if_leader", _if_leader, replace=True)
    OmegaConf.register_new_resolver("default_gpus", _default_gpus, replace=True)
    return launch


def _if_leader(distributed: bool, value: object, otherwise: object) -> object:
    is_leader = ranks.place(distributed=distributed).rank == 0
    return value if is_leader else otherwise


def _default_gpus(device: str, tasks: int, *other_requests: object) -> int | None:
    """A GPU for each task of a SLURM job, unless it wants none or asks for them in another way."""
    return None if device == "cpu" or any(other_requests) else tasks
