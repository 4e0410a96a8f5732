"""Copies of a network that share what is frozen for good, so that it is held and run only once."""

import copy
from collections.abc import Iterable

from torch import nn


def duplicate(network: nn.Module, changing: Iterable[str] = ()) -> nn.Module:
    """A module that sets `is_shared` is not copied, unless it has a tensor that is `changing`."""
    names = list(changing)
    shared = {
        id(module): module
        for prefix, module in network.named_modules()
        if getattr(module, "is_shared", False)
        and not any(name.startswith(f"{prefix}.") for name in names)
    }
    return copy.deepcopy(network, memo=shared)
