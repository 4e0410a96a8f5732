"""Refusing settings under which given weights would load, and give wrong results."""

import json
from pathlib import Path

from uqrun.config.instantiate import Node
from uqrun.config.settings import Settings
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.methods.base import Method
from uqrun.methods.ensemble import Ensemble
from uqrun.storage import run_folder


def check_given_weights(settings: Settings, config: Node, task: Task, method: Method) -> None:
    _check_count(settings, method)
    for source in settings.weight_sources:
        folder = Path(source).expanduser()
        if (folder / run_folder.METRICS).is_file():
            _check_against_run(folder, config, task)


def _check_count(settings: Settings, method: Method) -> None:
    given = len(settings.weight_sources)
    is_ensemble = isinstance(method, Ensemble)
    if settings.member and (is_ensemble or given):
        raise Refusal(
            "member picks one network to train by itself. "
            "Leave it at 0 with method=ensemble or weights."
        )
    if given > 1 and not is_ensemble:
        raise Refusal(
            f"weights lists {given} networks, which only method=ensemble takes. "
            "Give one, or set that."
        )
    if given and is_ensemble and given != method.num_estimators:
        raise Refusal(
            f"method=ensemble has {method.num_estimators} members, and weights {given}. "
            "Give weights=[A,B,...]."
        )


def _check_against_run(folder: Path, ours: Node, task: Task) -> None:
    metrics = run_folder.read_metrics(folder)
    theirs = metrics["config"]

    def differences(group: str, *keys: str) -> list[str]:
        differing = [key for key in keys if theirs[group].get(key) != ours[group].get(key)]
        return [f"{group}.{key}={json.dumps(theirs[group].get(key))}" for key in differing]

    needed = differences("dataset", "mean", "std")
    if ("evidence" in theirs["loss"]) == ("evidence" in ours["loss"]):
        needed += differences("loss", "evidence")
    else:
        needed.append(f"loss={metrics['choices']['loss']}")
    if not differences("dataset", "_target_", "root"):  # on the same data, the splits would leak
        needed += differences("dataset", "split_seed", "held_out", "test_share")
    classes = tuple(metrics["task"]["classes"])
    if set(classes) == set(task.classes) and classes != task.classes:
        needed.append(f"dataset.classes=[{','.join(classes)}]")
    if needed:
        raise Refusal(
            f"weights: {folder} was trained with {' and '.join(needed)}. Set the same, "
            f"or give {folder / run_folder.WEIGHTS} to score it otherwise on purpose."
        )
