"""Streams and CUDA graphs, with the ways in which a failed capture leaves torch broken."""

from contextlib import contextmanager

import torch

from pretend_gpu.card import card
from pretend_gpu.rules import tensors_in
from pretend_gpu.tensors import compute


class Stream:
    def wait_stream(self, other):
        """There is nothing to wait for, since every operator runs at once."""

    def is_capturing(self):
        return card.capture is not None


@contextmanager
def on_stream(stream):
    earlier = card.stream
    card.stream = stream
    try:
        yield
    finally:
        card.stream = earlier


class Graph:
    """A capture changes no value. A replay runs the same operators on the same memory."""

    def __init__(self):
        self.invalidated = False
        self.operators = []
        self.overwritten = []

    def record(self, call, args, kwargs):
        self.overwritten += [(tensor.on_host, tensor.on_host.clone()) for tensor in call.written]
        result = compute(call.operator, args, kwargs)
        if not call.operator.is_view:
            self.operators.append((call.operator, args, kwargs, tensors_in(result)))
        return result

    @torch.no_grad()
    def replay(self):
        if self not in card.graphs:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        card.replays += 1
        for operator, args, kwargs, outputs in self.operators:
            for output, values in zip(outputs, tensors_in(compute(operator, args, kwargs))):
                if output is not values:
                    output.copy_(values)

    def reset(self):
        card.graphs.discard(self)
        self.operators = []


@contextmanager
def capturing(graph, stream, **_options):
    random_state = card.generator.get_state()
    earlier_stream = card.stream
    card.stream = stream
    card.capture = graph
    card.generator_is_capturing = True
    try:
        yield
    finally:
        card.capture = None
        card.generator.set_state(random_state)
        for values, before in reversed(graph.overwritten):
            values.copy_(before)
        if graph.invalidated:  # as in torch 2.11, neither the stream nor the generator is put back
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
        card.stream = earlier_stream
        card.generator_is_capturing = False
        card.graphs.add(graph)


class Generator:
    """The card's default generator."""

    def clone_state(self):
        return card.generator.get_state()

    def graphsafe_set_state(self, state):
        card.generator.set_state(state)
        card.generator_is_capturing = False
