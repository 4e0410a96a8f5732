"""Faster forms of a trained network. If one does not give the same outputs, the network serves."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

from uqrun.core.task import Task
from uqrun.models.copies import duplicate
from uqrun.models.example import example_input_for, trial_size_of
from uqrun.models.replay import Replay
from uqrun.models.skips import separate_skips
from uqrun.models.weights import State

log = logging.getLogger(__name__)

Condition = Callable[[], bool]


class SplitNetwork:
    """`suffix(*prefix(x))` is the network. Draws that differ only late share the prefix."""

    def __init__(
        self, early: Callable[[Tensor], tuple[Any, ...]], suffix: Callable[..., Tensor]
    ) -> None:
        self.early = early
        self.suffix = suffix
        self._last: tuple[Tensor, tuple[Any, ...]] | None = None

    def prefix(self, x: Tensor) -> tuple[Any, ...]:
        """It does not run again for the input that it had last."""
        if self._last is None or self._last[0] is not x:
            self._last = None  # so that the two are never held together
            self._last = (x, self.early(x))
        return self._last[1]

    def __call__(self, x: Tensor) -> Tensor:
        return self.suffix(*self.prefix(x))


def for_inference(network: nn.Module, task: Task) -> nn.Module:
    """The same function, with batch norm folded into the convolutions and channels last."""
    trial = replace(task, size=trial_size_of(network, task))
    fast: Any = with_channels_last(_with_batch_norm_folded(network, trial), trial)
    fast.trial_size = trial.size
    return fast


def copies_for_inference(network: nn.Module, states: list[State], task: Task) -> list[nn.Module]:
    """The network with each of some changes to its weights."""
    copies = []
    for state in states:
        twin = duplicate(network, changing=state)
        twin.load_state_dict(state, strict=False)
        copies.append(for_inference(twin, task))
    return copies


@torch.no_grad()
def with_channels_last(network: nn.Module, task: Task) -> nn.Module:
    """A converted copy, or the network itself if it views tensors in a way that forbids that."""
    try:
        converted = duplicate(network)
        for module in converted.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        converted(example_input_for(network, task))
    except RuntimeError:
        return network
    return converted


@torch.no_grad()
def split_where(
    network: nn.Module, task: Task, watching: Callable[[], AbstractContextManager[Condition]]
) -> SplitNetwork:
    """The prefix is all that runs before the operation which makes the watched condition true."""
    x = example_input_for(network, task)
    for way in (_split_by_tracing, _split_by_replay):
        try:
            with watching() as reached:
                split = way(network, x, reached)
            features = split.prefix(x.clone())
            split.suffix(*features)  # once more than needed: it must not change what it is given
            _require_same_outputs(split.suffix(*features), network, x)
            return split
        except Exception as error:  # the user's code may raise anything, most of all on proxies
            log.debug("%s failed: %s", way.__name__, error)
    return SplitNetwork(early=lambda x: (x,), suffix=lambda x: network(x.clone()))


def split_before(network: nn.Module, task: Task, layers: Sequence[nn.Module]) -> SplitNetwork:
    """The prefix is all that runs before the first of the layers."""

    @contextmanager
    def watching() -> Iterator[Condition]:
        calls: list[nn.Module] = []
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda one, _: calls.append(one))
                )
            yield lambda: bool(calls)

    return split_where(network, task, watching)


@torch.no_grad()
def _with_batch_norm_folded(network: nn.Module, task: Task) -> nn.Module:
    x = example_input_for(network, task)
    try:
        folded = _fold(_trace(network))
        _require_same_outputs(folded(x.clone()), network, x)
    except Exception as error:
        log.debug("Batch norm is not folded: %s", error)
        return network
    return folded


def _require_same_outputs(outputs: Tensor, network: nn.Module, x: Tensor) -> None:
    expected = network(x.clone())
    relative_tolerance = 1e-2 if x.is_cuda else 1e-4  # CUDA's convolutions may round to TF32
    tolerance = relative_tolerance * float(expected.abs().max())
    # torch.testing would take half a second to import what it needs.
    if outputs.shape != expected.shape or not (outputs - expected).abs().max() <= tolerance:
        raise RuntimeError("the outputs differ")


class _Tracer(fx.Tracer):
    """A module that does more than tensor work sets `stays_whole`, and is then called as it is."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return getattr(module, "stays_whole", False) or super().is_leaf_module(module, name)


def _trace(network: nn.Module) -> fx.GraphModule:
    if isinstance(network, fx.GraphModule):
        return network
    wrapped = nn.Sequential(network)  # so that hooks on the network itself are traced too
    return fx.GraphModule(wrapped, _Tracer().trace(wrapped)).eval()


def _fold(traced: fx.GraphModule) -> fx.GraphModule:
    calls = [node for node in traced.graph.nodes if node.op == "call_module"]
    modules = {node: traced.get_submodule(node.target) for node in calls}
    uses = Counter(modules.values())
    for node, norm in modules.items():
        if type(norm) is not nn.BatchNorm2d or norm.running_mean is None:
            continue
        (source,) = node.all_input_nodes
        convolution = modules.get(source)
        if type(convolution) is not nn.Conv2d:
            continue
        is_shared = uses[convolution] > 1 or len(source.users) > 1
        has_hooks = convolution._forward_hooks or norm._forward_hooks or norm._forward_pre_hooks
        if is_shared or has_hooks:
            continue
        source.target = f"folded_{source.name}"
        traced.add_module(source.target, fuse_conv_bn_eval(convolution, norm))
        node.replace_all_uses_with(source)
        traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _split_by_replay(network: nn.Module, x: Tensor, reached: Condition) -> SplitNetwork:
    replay = Replay(network, x, reached)
    return SplitNetwork(replay.prefix, replay.suffix)


def _split_by_tracing(network: nn.Module, x: Tensor, reached: Condition) -> SplitNetwork:
    traced = _trace(network)
    traced = fx.GraphModule(traced, copy.deepcopy(traced.graph))  # its graph is about to change
    if reached():
        raise RuntimeError("tracing set off the condition")
    nodes = list(traced.graph.nodes)
    interpreter = fx.Interpreter(traced)
    interpreter.env[nodes[0]] = x
    for position in range(1, len(nodes)):
        interpreter.env[nodes[position]] = interpreter.run_node(nodes[position])
        if reached():
            values = {node: interpreter.env[node] for node in nodes[:position]}
            early = [*values, *separate_skips(traced, values)]
            late = [node for node in traced.graph.nodes if node not in early]
            return _as_two_modules(traced, early, late)
    raise RuntimeError("the traced network never meets the condition")


def _as_two_modules(
    traced: fx.GraphModule, early: list[fx.Node], late: list[fx.Node]
) -> SplitNetwork:
    handed_over = [node for node in early if not set(node.users).isdisjoint(late)]

    prefix = fx.Graph()
    copies: dict[fx.Node, Any] = {}
    for node in early:
        copies[node] = prefix.node_copy(node, copies.__getitem__)
    prefix.output(tuple(copies[node] for node in handed_over))

    suffix = fx.Graph()
    copies = {node: suffix.placeholder(f"feature_{n}") for n, node in enumerate(handed_over)}
    for node in late:
        copies[node] = suffix.node_copy(node, copies.__getitem__)
    return SplitNetwork(fx.GraphModule(traced, prefix), fx.GraphModule(traced, suffix))
