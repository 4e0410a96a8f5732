"""The functions that the YAML files call as ${name:...}."""

import secrets
import time

from omegaconf import DictConfig, OmegaConf

from uqrun.runtime import ranks
from uqrun.storage.disk import user_cache


def register() -> str:
    """Returns the name of this launch, which its jobs share and no other command has."""
    launch = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"
    OmegaConf.register_new_resolver("launch", lambda: launch, replace=True)
    OmegaConf.register_new_resolver("user_cache", lambda: str(user_cache()), replace=True)
    OmegaConf.register_new_resolver("if_leader", _if_leader, replace=True)
    OmegaConf.register_new_resolver("default_gpus", _default_gpus, replace=True)
    OmegaConf.register_new_resolver("auto_unless_set", _auto_unless_set, replace=True)
    OmegaConf.register_new_resolver("auto_if_fine_tuning", _auto_if_fine_tuning, replace=True)
    return launch


def _auto_unless_set(key: str, otherwise: object, *, _root_: DictConfig) -> object:
    """A key of `dataset` that nobody has set is null, or still points to what is suggested."""
    dataset = _root_.dataset
    is_set = not OmegaConf.is_interpolation(dataset, key) and dataset.get(key) is not None
    return otherwise if is_set else "auto"


def _auto_if_fine_tuning(otherwise: object, *, _root_: DictConfig) -> object:
    is_fine_tuning = _root_.start_from or _root_.model.get("pretrained") is True
    return "auto" if is_fine_tuning else otherwise


def _if_leader(distributed: bool, value: object, otherwise: object) -> object:
    is_leader = ranks.place(distributed=distributed).rank == 0
    return value if is_leader else otherwise


def _default_gpus(device: str, tasks: int, *other_requests: object) -> int | None:
    """A GPU for each task of a SLURM job, unless it wants none or asks for them in another way."""
    return None if device == "cpu" or any(other_requests) else tasks
