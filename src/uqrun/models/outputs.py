"""Logits [B, C, *S], from whatever a network returns. A hook does it, so no weight is renamed."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import Refusal

MAIN_NAMES = ("logits", "out", "output", "main")
AUXILIARY = "auxiliary_logits"  # where a network keeps them, from its pass until the loss


def read_as_logits(network: nn.Module, task: Task) -> None:
    """From now on the network returns only its logits, at the size of its input."""
    network.register_forward_hook(partial(_read, len(task.classes), task.segmentation))


def take_auxiliary(network: nn.Module) -> list[Tensor]:
    """The further logits of the last pass in training mode."""
    return [logits for module in network.modules() for logits in vars(module).pop(AUXILIARY, ())]


def _read(
    classes: int, segmentation: bool, network: nn.Module, inputs: tuple[Tensor], outputs: Any
) -> Tensor:
    if network.training and not isinstance(outputs, Tensor):
        _, *auxiliary = _candidates(outputs, classes, segmentation)
        logits = [logits_of(one, inputs[0], classes, segmentation) for one in auxiliary]
        setattr(network, AUXILIARY, logits)
    return logits_of(outputs, inputs[0], classes, segmentation)


@torch.fx.wrap
def logits_of(outputs: Any, x: Tensor, classes: int, segmentation: bool) -> Tensor:
    """What cannot be read as logits keeps its shape, for the caller to refuse."""
    logits, *_ = _candidates(outputs, classes, segmentation)
    if classes == 2 and _is_single_logit(logits, segmentation):
        logits = as_two_logits(logits.squeeze(1) if logits.ndim % 2 == 0 else logits)
    if segmentation and logits.ndim == 4 and _is_reduced(logits.shape[2:], x.shape[2:]):
        logits = F.interpolate(logits, x.shape[2:], mode="bilinear")
    return logits


def count_classes(outputs: Any, segmentation: bool) -> int:
    """For a network of which nothing else is known."""
    named = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
    values = outputs if isinstance(outputs, list | tuple) else [outputs, *named.values()]
    found = [named[name] for name in MAIN_NAMES if name in named] or values
    counts = {
        2 if _is_single_logit(one, segmentation) else one.shape[1]
        for one in found
        if isinstance(one, Tensor) and one.ndim in ((3, 4) if segmentation else (1, 2))
    }
    if len(counts) != 1:
        kind = "masks" if segmentation else "classes"
        raise Refusal(
            f"It is not clear which of the network's outputs are logits for these {kind}. "
            "Give the classes' names as `classes`."
        )
    return counts.pop()


def as_two_logits(log_odds: Tensor) -> Tensor:
    """[B, 2, *S] from [B, *S]. Their softmax is its sigmoid."""
    return torch.stack([-log_odds / 2, log_odds / 2], dim=1)


def _candidates(outputs: Any, classes: int, segmentation: bool) -> list[Tensor]:
    """The main output, and then any auxiliary ones."""
    if isinstance(outputs, Tensor):
        return [outputs]

    def could_be_logits(value: object) -> bool:
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return False
        has_each_class = value.ndim == (4 if segmentation else 2) and value.shape[1] == classes
        return has_each_class or (classes == 2 and _is_single_logit(value, segmentation))

    if isinstance(outputs, list | tuple):
        # The sort is stable, so the main one is the first of the largest.
        found = sorted(filter(could_be_logits, outputs), key=lambda logits: -logits.numel())
        if found:
            return found
        raise Refusal(f"none of the {len(outputs)} values that it returns has {classes} logits")

    named = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
    possible = {name: value for name, value in named.items() if could_be_logits(value)}
    auxiliary = [possible.pop(name) for name in list(possible) if "aux" in str(name)]
    main = [named[name] for name in MAIN_NAMES if isinstance(named.get(name), Tensor)]
    if main or len(possible) == 1:
        return [main[0] if main else possible.popitem()[1], *auxiliary]
    if isinstance(getattr(outputs, "logits", None), Tensor):
        return [outputs.logits]
    raise Refusal(
        f"it returns a {type(outputs).__name__} with {', '.join(map(str, named)) or 'nothing'} "
        "in it; name the main output logits or out"
    )


def _is_single_logit(values: Tensor, segmentation: bool) -> bool:
    axes_of_labels = 3 if segmentation else 1
    if values.ndim == axes_of_labels + 1:
        return values.shape[1] == 1
    return values.ndim == axes_of_labels


def _is_reduced(found: torch.Size, wanted: torch.Size) -> bool:
    """Smaller by a stride. One that has only lost a border would be out of place if enlarged."""
    lost_rows, lost_columns = (whole - part for whole, part in zip(wanted, found))
    is_cropped = lost_rows == lost_columns and 2 * found[0] > wanted[0] + 1
    return min(lost_rows, lost_columns) >= 0 and not is_cropped
