"""A recipe: all that shapes a run's weights, but for the data, the seed and the device.

It is taken from the objects that training gets, so a setting that never reaches them is not in it.
"""

import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uqrun.config import registry
from uqrun.config.instantiate import Node, resolve
from uqrun.config.scores import nodes_of
from uqrun.core.built_in import is_built_in
from uqrun.core.signatures import parameters_of
from uqrun.core.task import Task
from uqrun.data.augment import Augmentation
from uqrun.losses.base import Loss
from uqrun.models import structure
from uqrun.models.builder import ModelBuilder
from uqrun.models.example import example_input_for
from uqrun.storage.files import digest, file_digest
from uqrun.training.hook import TrainingHook
from uqrun.training.settings import TrainerSettings
from uqrun.training.user_code import code_digests, modules_that_run

# The device and the precision count as they turn out, and the epochs with each training.
# Compiling changes only the rounding.
TRAINER_SETTINGS_LEFT_OUT = {
    "eval_batch_size",
    "save_minutes",
    "compile",
    "device",
    "distributed",
    "precision",
    "epochs",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ingredients:
    """The optimizer is not among them, since a method may train with one of its own."""

    config: Node
    builder: ModelBuilder
    loss: Loss
    hook: TrainingHook | None
    augmentation: Augmentation
    training: TrainerSettings
    start_digests: Callable[[], list[str]]


def recipe_of(parts: Ingredients) -> Node:
    """It builds the network twice, to tell what is preset from what is random."""
    builder = parts.builder
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network, modules = _build_and_watch(builder)
        torch.default_generator.manual_seed(1)
        twin = builder.construct()
    digests = structure.digests_of(network, twin)
    if modules:
        modules |= _watch_a_pass(twin, builder.task)
    objects = [*network.modules(), parts.loss, parts.hook]
    modules |= {type(one).__module__ for one in objects}
    modules |= {module_of_target(parts.config[group]) for group in ("model", "loss")}

    task = builder.task
    dropout = [builder.dropout_after, builder.dropout_rate] if builder.dropout_after else None
    training = dataclasses.asdict(parts.training)
    return {
        "model": _call(parts.config["model"], builder.factory.keywords)
        | {"dropout_after": dropout},
        "network": digests,
        "loss": _call(parts.config["loss"], _arguments_of(parts.config["loss"])),
        "hook": parts.hook and {"kind": type(parts.hook).__qualname__, **_plain(vars(parts.hook))},
        "dataset": {
            "size": task.size,
            "tiled": task.tiled,
            "mean": _plain(task.mean),
            "std": _plain(task.std),
            **_plain(parts.augmentation.effective_settings()),
        },
        "trainer": {key: training[key] for key in training.keys() - TRAINER_SETTINGS_LEFT_OUT},
        "files": _files_named_in([builder.factory.keywords, parts.config["loss"]]),
        "start_from": parts.start_digests(),
        "code": code_digests(modules),
    }


def module_of_target(node: Node) -> str:
    """The module that a `_target_` names. A partial, say, does not know where it was made."""
    path = registry.path_of(str(node["_target_"]))
    if ":" in path:
        return path.partition(":")[0]
    while path and path not in sys.modules:
        path = path.rpartition(".")[0]
    return path


def _build_and_watch(builder: ModelBuilder) -> tuple[nn.Module, set[str]]:
    if is_built_in(builder.factory.func) and not builder.convert:
        return builder.construct(), set()
    with modules_that_run() as modules:
        network = builder.construct()
    return network, modules


@torch.no_grad()
def _watch_a_pass(network: nn.Module, task: Task) -> set[str]:
    """A network may choose a module by name only when it runs."""
    with torch.random.fork_rng(devices=[]), modules_that_run() as modules:
        network.eval()(example_input_for(network, task))
    return modules


def scoring_code_of(config: Node) -> str:
    """A digest of the user's modules that shape the predictions. They must be imported already."""
    nodes = [config[group] for group in ("model", "loss", "method", "calibration", "conformal")]
    nodes += nodes_of(config["scores"])
    return digest(code_digests(module_of_target(node) for node in nodes if node["_target_"]))


def _arguments_of(node: Node) -> Node:
    return {key: value for key, value in node.items() if key != "_target_"}


def _call(node: Node, arguments: Node) -> Node:
    """What is called, with the arguments that are not its defaults."""
    parameters = parameters_of(resolve("", node))
    call = {"kind": node["_target_"]}
    for name, value in arguments.items():
        if name not in parameters or _plain(parameters[name].default) != _plain(value):
            call[name] = _plain(value)
    return call


def _plain(value: Any) -> Any:
    """One spelling for each value. A file stands by its content, wherever it lies."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if _is_a_file(value):
        return f"{Path(value).name} ({file_digest(Path(value))})"
    return value


def _files_named_in(value: Any) -> list[str]:
    """The digest of each file that a setting names, since the user's code may read it."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [file for inner in value for file in _files_named_in(inner)]
    return [_plain(value)] if _is_a_file(value) else []


def _is_a_file(value: Any) -> bool:
    return isinstance(value, str | Path) and os.path.isfile(value)
