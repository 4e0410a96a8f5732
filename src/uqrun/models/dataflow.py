"""Which parts of a network reach its output. An auxiliary head runs too, but reaches nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from uqrun.core.task import Task
from uqrun.models.example import example_input_for
from uqrun.models.outputs import logits_of

Marks = int  # a set, with one bit for each member


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class Dataflow(TorchFunctionMode):
    """Hands the marks of each operation's inputs on to its results.

    Unlike autograd's graph, this goes through frozen parts, and keeps no activation alive.
    """

    def __init__(self) -> None:
        super().__init__()
        self._marks = WeakIdKeyDictionary()
        self._count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        results = func(*args, **(kwargs or {}))
        changed = args[0] if func is Tensor.__setitem__ else results
        self._add(changed, self.marks_on((args, kwargs)))
        return results

    def mark(self, value: Any) -> Marks:
        """Give a new mark to the tensors in it."""
        mark = 1 << self._count
        self._count += 1
        self._add(value, mark)
        return mark

    def marks_on(self, value: Any) -> Marks:
        marks = 0
        for tensor in tensors_in(value):
            marks |= self._marks.get(tensor, 0)
        return marks

    def _add(self, value: Any, marks: Marks) -> None:
        for tensor in tensors_in(value):
            self._marks[tensor] = self._marks.get(tensor, 0) | marks


@dataclass(frozen=True, kw_only=True)
class Call:
    """One run of a module, on a single image."""

    name: str
    module: nn.Module
    input_shapes: list[torch.Size]
    output_shapes: list[torch.Size]
    mark: Marks
    sources: Marks  # of the calls that its inputs come from
    results_from: Marks  # of those that its outputs come from, which may lie inside it


@torch.no_grad()
def calls_that_count(network: nn.Module, task: Task, x: Tensor | None = None) -> list[Call]:
    """Those on which the logits depend, in the order in which they end.

    Their shapes are of the working size only if `x` is.
    """
    names = {module: name for name, module in network.named_modules()}
    flow = Dataflow()
    calls = []

    def note(module: nn.Module, inputs: Any, outputs: Any) -> None:
        if module in names:
            call = Call(
                name=names[module],
                module=module,
                input_shapes=[tensor.shape for tensor in tensors_in(inputs)],
                output_shapes=[tensor.shape for tensor in tensors_in(outputs)],
                sources=flow.marks_on(inputs),
                results_from=flow.marks_on(outputs),
                mark=flow.mark(outputs),
            )
            calls.append(call)

    x = example_input_for(network, task) if x is None else x
    with nn.modules.module.register_module_forward_hook(note), flow:
        logits = logits_of(network(x), x, len(task.classes), task.segmentation)
    return [call for call in calls if call.mark & flow.marks_on(logits)]
