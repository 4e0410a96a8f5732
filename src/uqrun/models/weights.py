"""State dicts, as methods and runs keep them."""

import json
from collections.abc import Mapping, Sequence

import safetensors.torch
import torch
from torch import Tensor

State = dict[str, Tensor]
NOTES = "uqrun"  # the key of a safetensors file's metadata


def on_cpu(state: Mapping[str, Tensor]) -> State:
    """A copy that shares no memory, as safetensors needs."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }


def serialise(state: Mapping[str, Tensor], notes: Mapping[str, object] | None = None) -> bytes:
    return safetensors.torch.save(on_cpu(state), {NOTES: json.dumps(notes)} if notes else None)


def with_prefix[T](prefix: str, state: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


def under_prefix[T](prefix: str, state: Mapping[str, T]) -> dict[str, T]:
    start = f"{prefix}."
    return {name.removeprefix(start): state[name] for name in state if name.startswith(start)}


def stack(states: Sequence[State]) -> State:
    """Several states as one, for a method's `fit` to return."""
    stacked: State = {}
    for number, state in enumerate(states):
        stacked |= with_prefix(str(number), state)
    return stacked


def unstack(stacked: State) -> list[State]:
    states: dict[int, State] = {}
    for key, tensor in stacked.items():
        number, _, name = key.partition(".")
        states.setdefault(int(number), {})[name] = tensor
    return [states[number] for number in sorted(states)]


def changed_from(base: State, state: State) -> State:
    """Only the tensors that differ, so that a frozen backbone is not stored for each draw."""
    return {name: tensor for name, tensor in state.items() if not torch.equal(tensor, base[name])}
