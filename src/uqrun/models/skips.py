"""A convolution over two joined maps is the sum of two. That of a skip then serves all draws."""

import copy
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx, nn


def separate_skips(traced: fx.GraphModule, early: Mapping[fx.Node, Any]) -> list[fx.Node]:
    """Changes the graph. `early` has the values that all draws share. Returns more such nodes."""
    shared = []
    for node in list(traced.graph.nodes):
        halves = _joined_inputs(traced, node)
        if sum(half in early for half in halves) == 1:
            shared.append(_separate(traced, node, halves, early))
    return shared


def _joined_inputs(traced: fx.GraphModule, node: fx.Node) -> list[fx.Node]:
    """If the node is a plain convolution over `torch.cat([a, b], dim=1)`, then a and b."""
    layer = traced.get_submodule(str(node.target)) if node.op == "call_module" else None
    if type(layer) is not nn.Conv2d or layer.groups > 1:
        return []
    if layer._forward_hooks or layer._forward_pre_hooks:
        return []
    (joined,) = node.all_input_nodes
    if joined.target is not torch.cat or len(joined.users) > 1:
        return []
    match (*joined.args, *joined.kwargs.values()):
        case ([fx.Node() as first, fx.Node() as second], 1):
            return [first, second]
    return []


def _separate(
    traced: fx.GraphModule, node: fx.Node, halves: list[fx.Node], early: Mapping[fx.Node, Any]
) -> fx.Node:
    """Returns the skip's convolution."""
    layer: Any = traced.get_submodule(str(node.target))
    first, second = halves
    skip, sampled = (first, second) if first in early else (second, first)
    width = early[skip].shape[1]
    cut = width if skip is first else layer.in_channels - width
    weights = {first: layer.weight[:, :cut], second: layer.weight[:, cut:]}

    def convolution_of(half: fx.Node, bias: nn.Parameter | None) -> fx.Node:
        part = copy.deepcopy(layer)
        part.weight = nn.Parameter(weights[half].detach().clone())
        part.bias = bias
        part.in_channels = part.weight.shape[1]
        name = f"{node.name}_of_{half.name}"
        traced.add_module(name, part)
        return traced.graph.call_module(name, (half,))

    (joined,) = node.all_input_nodes
    with traced.graph.inserting_before(joined):
        of_skip = convolution_of(skip, layer.bias)
        of_sampled = convolution_of(sampled, None)
        total = traced.graph.call_function(operator.iadd, (of_sampled, of_skip))
    node.replace_all_uses_with(total)
    traced.graph.erase_node(node)
    traced.graph.erase_node(joined)
    return of_skip
