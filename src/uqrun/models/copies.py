"""Copies of a network that share what is frozen for good, so that it is held and run only once."""

import copy
from collections.abc import Iterable

from torch import nn

from uqrun.models.weights import State


def duplicate(network: nn.Module, changing: Iterable[str] = ()) -> nn.Module:
    """A shared module is not copied, unless it has a tensor that is `changing`."""
    names = list(changing)
    shared = {
        id(module): module
        for prefix, module in shared_modules(network).items()
        if not any(name.startswith(prefix) for name in names)
    }
    return copy.deepcopy(network, memo=shared)


def unshared_state(network: nn.Module) -> State:
    """All of its state dict that training can change."""
    prefixes = tuple(shared_modules(network))
    state = network.state_dict()
    return {name: tensor for name, tensor in state.items() if not name.startswith(prefixes)}


def shared_modules(network: nn.Module) -> dict[str, nn.Module]:
    """Those that set `is_frozen_for_good`, by the prefix of their tensors' names."""
    return {
        f"{name}.": module
        for name, module in network.named_modules()
        if getattr(module, "is_frozen_for_good", False)
    }
