"""The setting `extra_metrics`: any torchmetrics metrics, built and tried before the training."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
lazy from torchmetrics import Metric

from uqrun.config.instantiate import Node, parameter_names, resolve
from uqrun.core.task import Task
from uqrun.errors import Refusal, first_line, require_extra
from uqrun.evaluation.extra import feed, values_of


def build_extra_metrics(settings: dict[str, Any], task: Task) -> dict[str, Callable[[], Any]]:
    """For each name, what makes a new metric. From Python, a setting may be the metric itself."""
    if settings:
        require_extra("torchmetrics", "extra_metrics")
    makers = {}
    for name, setting in settings.items():
        if not re.fullmatch(r"[\w-]+", name):
            raise Refusal(f"extra_metrics.{name}: a name may hold letters, digits, _ and -.")
        is_node = isinstance(setting, dict)
        makers[name] = _maker(name, setting, task) if is_node else partial(_fresh_copy, setting)
        _try_out(name, makers[name], task)
    return makers


def needs_no_trust(node: Node) -> bool:
    """Whether it names one of torchmetrics' metrics for classes, which open no file."""
    name = str(node.get("_target_"))
    if not re.fullmatch(r"torchmetrics(\.classification)?\.[A-Z]\w+", name):
        return False
    return resolve("extra_metrics", node).__module__.startswith("torchmetrics.classification.")


def _maker(name: str, node: Node, task: Task) -> Callable[[], Any]:
    target = resolve(f"extra_metrics.{name}", node)
    implied = {"task": "multiclass", "num_classes": len(task.classes)}
    arguments = {key: implied[key] for key in implied.keys() & parameter_names(target)}
    arguments |= {key: value for key, value in node.items() if key != "_target_"}
    return partial(target, **arguments)


def _fresh_copy(metric: Any) -> Any:
    copy = metric.clone()
    copy.reset()
    return copy


def _try_out(name: str, make: Callable[[], Any], task: Task) -> None:
    classes = len(task.classes)
    labels = torch.arange(2 * classes) % min(classes, 100)
    probs = torch.nn.functional.one_hot(labels[:200], classes).float().softmax(dim=1)
    try:
        metric = make()
        if not isinstance(metric, Metric):
            raise TypeError("it is not a torchmetrics.Metric")
        metric.sync_on_compute = metric._to_sync = False  # the other ranks are not waiting for it
        feed(metric.cpu(), probs, labels[:200])
        values_of(metric.compute(), task)
    except Exception as error:  # it may be the user's code
        raise Refusal(
            f"extra_metrics.{name} fails on probabilities [n, {classes}] and labels [n]: "
            f"{first_line(error)}"
        ) from error
