"""Running the early modules of a network once for many draws, where it cannot be traced."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

Record = list[tuple[nn.Module, Any]]  # each call's module and outputs


class _AllRecorded(Exception):
    pass


class Replay:
    """The prefix records the modules that end before `reached()`. The suffix plays them back."""

    def __init__(self, network: nn.Module, x: Tensor, reached: Callable[[], bool]) -> None:
        self._network = network
        self._early_calls = _outermost_early_calls(network, x, reached)

    def prefix(self, x: Tensor) -> tuple[Tensor, Record]:
        record: Record = []

        def keep(module: nn.Module, _inputs: object, outputs: Any) -> None:
            record.append((module, _copied(outputs)))
            if len(record) == len(self._early_calls):
                raise _AllRecorded

        if self._early_calls:
            with ExitStack() as hooks, suppress(_AllRecorded):
                for module in set(self._early_calls):
                    hooks.enter_context(module.register_forward_hook(keep, prepend=True))
                self._network(x.clone())
        return x, record

    def suffix(self, x: Tensor, record: Record) -> Tensor:
        outputs = defaultdict(list)
        for module, of_call in record:
            outputs[module].append(of_call)
        with ExitStack() as stack:
            for module, of_calls in outputs.items():
                stack.enter_context(_giving(module, iter(of_calls)))
            return self._network(x.clone())


def _outermost_early_calls(
    network: nn.Module, x: Tensor, reached: Callable[[], bool]
) -> list[nn.Module]:
    """A module that also runs later is left to run, and so is one that another contains."""
    running: list[nn.Module] = []
    calls: list[list[nn.Module]] = []  # each with those around it, the outermost first
    late = set()

    def end(module: nn.Module, *_: object) -> None:
        calls.append(list(running))
        running.pop()
        if reached():
            late.add(module)

    with (
        nn.modules.module.register_module_forward_pre_hook(lambda one, _: running.append(one)),
        nn.modules.module.register_module_forward_hook(end),
    ):
        network(x.clone())
    return [module for *outer, module in calls if module not in late and late.issuperset(outer)]


@contextmanager
def _giving(module: nn.Module, outputs: Iterator[Any]) -> Iterator[None]:
    own = vars(module).get("forward")
    module.forward = lambda *_, **__: _copied(next(outputs))
    try:
        yield
    finally:
        del module.forward
        if own:
            module.forward = own


def _copied(outputs: Any) -> Any:
    """A later layer may change its input in place."""
    return tree_map_only(Tensor, Tensor.clone, outputs)
