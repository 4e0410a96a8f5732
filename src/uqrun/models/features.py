"""Reading any network's features where its backbone ends, during passes that it makes anyway."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.core.task import Task
from uqrun.errors import Refusal, suggest
from uqrun.models.dataflow import Call, calls_that_count, tensors_in
from uqrun.models.example import device_of, example_input
from uqrun.models.layers import named_backbone, output_layers

MOST_POOLED_VALUES = 1024  # of a classifier's feature map
MOST_VALUES = 4096  # of a vector, since a covariance has their square
LARGEST_STRIDE = 40  # a coarser map is a pooled summary, not a backbone's output
FEWEST_CELLS = 256  # with fewer, an object is lost within a cell
MOST_PREFIX_TOKENS = 8  # a ViT's class token and registers


class _Recording(NamedTuple):
    features: list[Tensor]
    stop_after: int | None


class _Complete(BaseException):
    """Ends a pass early. It is no `Exception`, which a user's network might catch."""


_current: ContextVar[_Recording | None] = ContextVar("features", default=None)


@dataclass(frozen=True)
class FeatureLayer:
    name: str
    reads_input: bool = False  # or else the module's output

    def __str__(self) -> str:
        return f"the {'input' if self.reads_input else 'output'} of {self.name or 'the network'}"


def find_feature_layer(network: nn.Module, task: Task, name: str | None) -> FeatureLayer | None:
    """The module of that name or, without one, the end of the backbone if there is one."""
    calls = calls_that_count(network, task, example_input(task, device_of(network)))
    if name is not None:
        return _named(calls, task, name)
    runs = Counter(call.module for call in calls)
    calls = [call for call in calls if runs[call.module] == 1]
    backbone = named_backbone(network, task)
    for call in calls:
        if call.module is backbone and _is_readable(call, task, unambiguously=True):
            return FeatureLayer(call.name)
    heads = output_layers(network, task)
    head_marks = sum(call.mark for call in calls if call.module in heads)
    hidden = [call for call in calls if not (call.mark | call.results_from) & head_marks]
    if task.segmentation:
        return _coarsest_map(hidden, task)
    return _before_dense_layers(calls, hidden, heads)


def tap(network: nn.Module, layer: FeatureLayer, task: Task) -> None:
    """From now on, the network and its copies hand their features to any `recording`."""
    module = network.get_submodule(layer.name)
    size = task.size if task.segmentation else None
    if layer.reads_input:
        module.register_forward_pre_hook(partial(_on_input, size))
    else:
        module.register_forward_hook(partial(_on_output, size))


@contextmanager
def recording(stop_after: int | None = None) -> Iterator[list[Tensor]]:
    """Each pass adds its features, of length 1: [B, D], or for masks [B, D, h, w].

    Once there are `stop_after` of them, the rest of the block is skipped.
    """
    features: list[Tensor] = []
    token = _current.set(_Recording(features, stop_after))
    try:
        with suppress(_Complete):
            yield features
    finally:
        _current.reset(token)


def _on_input(size: tuple[int, int] | None, _module: nn.Module, inputs: Any) -> None:
    record(inputs[0], size)


def _on_output(
    size: tuple[int, int] | None, _module: nn.Module, _inputs: Any, outputs: Any
) -> None:
    record(outputs, size)


@torch.fx.wrap
def record(values: Any, size: tuple[int, int] | None) -> None:
    current = _current.get()
    if current is None:
        return
    tensors = tensors_in(values)
    found = _as_map(tensors, size) if size else _as_vector(tensors[-1])
    current.features.append(F.normalize(found.float(), dim=1))
    if len(current.features) == current.stop_after:
        raise _Complete


def _as_vector(values: Tensor) -> Tensor:
    if values.ndim == 3:  # tokens
        values = values.mean(dim=1)
    elif values.ndim == 4:
        side = max(1, math.isqrt(MOST_POOLED_VALUES // values.shape[1]))
        _, _, rows, columns = values.shape
        values = F.adaptive_avg_pool2d(values, (min(side, rows), min(side, columns)))
    values = values.flatten(start_dim=1)
    if values.shape[1] > MOST_VALUES:
        return F.adaptive_avg_pool1d(values, MOST_POOLED_VALUES)
    return values


def _as_map(tensors: list[Tensor], size: tuple[int, int]) -> Tensor:
    """The last that is a map of the image, with its channels first or last, or else as tokens."""
    for values in reversed(tensors):
        layouts = [values, values.movedim(3, 1)] if values.ndim == 4 else []
        if fitting := [one for one in layouts if _covers(one.shape[2:], size)]:
            return min(fitting, key=lambda one: _misfit(one.shape[2:], size))
    tokens = next(values for values in reversed(tensors) if values.ndim == 3)
    rows, columns = _grid_of(tokens.shape[1], size) or (0, 0)
    return tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))


def _covers(cells: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Whether rows and columns of cells have about the image's shape."""
    rows, columns = cells
    return abs(columns - rows * size[1] / size[0]) <= 1 + size[1] / size[0] + 0.1 * columns


def _misfit(cells: tuple[int, ...], size: tuple[int, int]) -> float:
    rows, columns = cells
    return abs(columns / rows - size[1] / size[0])


def _grid_of(tokens: int, size: tuple[int, int]) -> tuple[int, int] | None:
    grids = [
        (rows, count // rows)
        for count in range(tokens, max(0, tokens - MOST_PREFIX_TOKENS - 1), -1)
        for rows in range(1, count + 1)
        if count % rows == 0 and _covers((rows, count // rows), size)
    ]
    return min(grids, key=lambda grid: _misfit(grid, size), default=None)


def _named(calls: list[Call], task: Task, name: str) -> FeatureLayer:
    by_name = {call.name: call for call in calls if call.name}
    if name not in by_name:
        hint = suggest(name, by_name)
        raise Refusal(f"feature_layer: no module {name} acts on the network's output. {hint}")
    if not _is_readable(by_name[name], task, unambiguously=False):
        shapes = [list(shape) for shape in by_name[name].output_shapes]
        wanted = "a map of the image" if task.segmentation else "features"
        raise Refusal(f"feature_layer: {name} gives {shapes} for one image, which is not {wanted}.")
    return FeatureLayer(name)


def _is_readable(call: Call, task: Task, *, unambiguously: bool) -> bool:
    shapes = call.output_shapes
    if not shapes or any(shape[:1] != (1,) for shape in shapes):  # as with windows of a Swin
        return False
    if not task.segmentation:
        return [len(shape) for shape in shapes] == [2] if unambiguously else len(shapes[-1]) > 1
    maps = [shape for shape in shapes if len(shape) == 4]
    if any(_covers(shape[2:], task.size) or _covers(shape[1:3], task.size) for shape in maps):
        return True
    tokens = [shape[1] for shape in shapes if len(shape) == 3]
    return not unambiguously and bool(tokens and _grid_of(tokens[-1], task.size))


def _coarsest_map(hidden: list[Call], task: Task) -> FeatureLayer | None:
    """The bottom of a U-Net, say, or for a small image the last level with enough cells."""
    cells = {}
    for call in hidden:
        match call.output_shapes:
            case [(1, channels, rows, columns)] if channels > task.channels and rows * columns > 1:
                if _covers((rows, columns), task.size) and rows * LARGEST_STRIDE >= task.size[0]:
                    cells[call.name] = rows * columns
    if not cells:
        return None
    names = list(cells)
    bottom = min(reversed(names), key=cells.__getitem__)
    on_the_way_down = names[: names.index(bottom) + 1]
    enough = min(FEWEST_CELLS, max(cells[name] for name in on_the_way_down))
    return FeatureLayer([name for name in on_the_way_down if cells[name] >= enough][-1])


def _before_dense_layers(
    calls: list[Call], hidden: list[Call], heads: list[nn.Module]
) -> FeatureLayer | None:
    """What the first of the last dense layers gets. If that is a flattened map, it is the map."""
    weighted = [call for call in calls if isinstance(call.module, nn.Linear | nn.Conv2d)]
    first = next((call for call in reversed(weighted) if call.module in heads), None)
    for call in reversed(weighted):
        if [len(shape) for shape in call.input_shapes] != [2]:
            break
        first = call
    if first is None or first is weighted[0] or not first.input_shapes:  # it sees the pixels
        return None
    maps = [call for call in hidden if [len(shape) for shape in call.output_shapes] == [4]]
    maps = [call for call in maps if call.mark & first.sources]
    if maps and first.input_shapes[0].numel() > MOST_POOLED_VALUES:
        _, channels, _, _ = maps[-1].output_shapes[0]
        cells, rest = divmod(first.input_shapes[0].numel(), channels)
        if cells > 1 and not rest:
            return FeatureLayer(maps[-1].name)
    return FeatureLayer(first.name, reads_input=True)
