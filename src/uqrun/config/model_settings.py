"""Settling what a library's model leaves open. The run stores the outcome, and so never changes."""

import sys

from uqrun.config.given_weights import GivenWeights
from uqrun.config.instantiate import Node, resolve
from uqrun.core.built_in import is_built_in
from uqrun.core.task import Task
from uqrun.models.probe import Probe

# Pretrained networks shrink their input 16 or 32 times, which leaves nothing of a thumbnail.
MIN_SIZE_FOR_PRETRAINED = 128


def settled(node: Node, task: Task, given: list[GivenWeights]) -> Node:
    """The `model` group with values in the place of `auto`, and with its `description`."""
    target = resolve("model", node)
    if not is_built_in(target):
        return node
    pretrained = node.get("pretrained") is True
    enlarges = pretrained and not given and not task.segmentation
    values = {
        "normalise": pretrained,
        "min_size": MIN_SIZE_FOR_PRETRAINED if enlarges else 0,
        "native_size": bool(given),  # at which other tools train
    }
    if target is Probe:
        values["min_size"] = Probe.usual_min_size(task)
    if given:
        values |= given[0].input_settings()
    node = node | {key: value for key, value in values.items() if node.get(key) == "auto"}
    if "description" in node and node["description"] is None:
        node["description"] = sys.modules[target.__module__].describe(node, task)
    return node
