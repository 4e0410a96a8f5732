"""Faster forms of a trained network, by torch.fx. Each is checked against the network, which serves if it fails."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

from uqrun.models.blueprint import channels_last, probe
from uqrun.task import Task

log = logging.getLogger(__name__)

Head = Callable[[Tensor], tuple[Any, ...]]
Tail = Callable[..., Tensor]


def probe_for(network: nn.Module, task: Task) -> Tensor:
    return probe(task, next(network.parameters(), torch.empty(0)).device)


@torch.no_grad()
def for_inference(network: nn.Module, task: Task, fold: bool = True) -> nn.Module:
    """The same function with channels-last weights, and with batch norm folded into the convolutions."""
    x = probe_for(network, task)
    return channels_last((fold and _attempt(network, x, lambda: _folded(network), _call)) or network, x)


@torch.no_grad()
def split(network: nn.Module, x: Tensor, reached: Callable[[], bool]) -> tuple[Head, Tail]:
    """`tail(*head(x))` is the network, and `head` is all that runs on `x` before `reached()` turns true."""

    def halves() -> tuple[Head, Tail]:
        traced = _trace(network)
        nodes, interpreter = list(traced.graph.nodes), fx.Interpreter(traced)
        interpreter.env[nodes[0]] = x
        if reached():
            raise RuntimeError("tracing set off the condition")
        for cut, node in enumerate(nodes[1:], 1):
            interpreter.env[node] = interpreter.run_node(node)
            if reached():
                return _cut(traced, nodes[:cut], nodes[cut:])
        raise RuntimeError("the traced network never meets the condition")

    def twice(parts: tuple[Head, Tail], x: Tensor) -> Tensor:  # the tail must not change what the head gave it
        carried = parts[0](x)
        parts[1](*carried)
        return parts[1](*carried)

    return _attempt(network, x, halves, twice) or (lambda x: (x,), lambda x: network(x.clone()))


def _call(network: nn.Module, x: Tensor) -> Tensor:
    return network(x)


def _attempt(network: nn.Module, x: Tensor, make: Callable[[], Any], run: Callable[[Any, Tensor], Tensor]) -> Any:
    try:
        made = make()
        expected = network(x.clone())
        # CUDA convolutions round to TF32.
        tolerance = (1e-2 if x.is_cuda else 1e-4) * float(expected.abs().max())
        torch.testing.assert_close(run(made, x.clone()), expected, rtol=0, atol=tolerance)
    except Exception as error:  # tracing runs the user's code on proxies, which can raise anything
        log.debug("Using the network as it is: %s", error)
        return None
    return made


def _trace(network: nn.Module) -> fx.GraphModule:
    if isinstance(network, fx.GraphModule):
        return network
    return fx.symbolic_trace(nn.Sequential(network)).eval()  # wrapped, so that hooks on the network itself are traced


def _folded(network: nn.Module) -> nn.Module:
    traced = _trace(network)
    calls = {node: traced.get_submodule(node.target) for node in traced.graph.nodes if node.op == "call_module"}
    uses = Counter(calls.values())
    for node, norm in calls.items():
        if type(norm) is not nn.BatchNorm2d or norm.running_mean is None:
            continue
        (source,) = node.all_input_nodes
        convolution = calls.get(source)
        if type(convolution) is not nn.Conv2d or uses[convolution] > 1 or len(source.users) > 1:
            continue
        if not (convolution._forward_hooks or norm._forward_hooks or norm._forward_pre_hooks):
            source.target = f"folded_{source.name}"
            traced.add_module(source.target, fuse_conv_bn_eval(convolution, norm))
            node.replace_all_uses_with(source)
            traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _cut(traced: fx.GraphModule, early: list[fx.Node], late: list[fx.Node]) -> tuple[Head, Tail]:
    carried = [node for node in early if not set(node.users).isdisjoint(late)]
    head, tail = fx.Graph(), fx.Graph()
    copies: dict[fx.Node, Any] = {}
    for node in early:
        copies[node] = head.node_copy(node, copies.__getitem__)
    head.output(tuple(copies[node] for node in carried))
    copies = {node: tail.placeholder(f"carried_{number}") for number, node in enumerate(carried)}
    for node in late:
        copies[node] = tail.node_copy(node, copies.__getitem__)
    return fx.GraphModule(traced, head), fx.GraphModule(traced, tail)
