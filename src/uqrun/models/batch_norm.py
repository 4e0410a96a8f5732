"""Batch-norm statistics measured afresh, for MCBN and SWAG."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from uqrun.models.copies import duplicate
from uqrun.models.freezing import left_in_evaluation_mode
from uqrun.models.weights import State


def batch_norms(network: nn.Module) -> dict[str, _BatchNorm]:
    """The layers whose running statistics are learnt in training, by name."""
    frozen = left_in_evaluation_mode(network)
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, _BatchNorm) and layer.running_mean is not None and layer not in frozen
    }


@torch.no_grad()
def measure_statistics(network: nn.Module, batches: Iterable[Tensor]) -> State:
    """Each layer's mean and biased variance, averaged over the batches, with dropout off.

    On the way each batch is normalised by its own statistics, as in training. That happens in a
    copy, so the network is untouched.
    """
    if not batch_norms(network):
        return {}
    network = duplicate(network).eval()
    totals: State = {}
    counts: Counter[str] = Counter()

    def observe(layer_name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        (x,) = inputs
        for buffer, values in _statistics(x.float()).items():
            layer.get_buffer(buffer).copy_(values)
            key = f"{layer_name}.{buffer}" if layer_name else buffer
            totals[key] = totals.get(key, 0) + values
            counts[key] += 1

    for name, layer in batch_norms(network).items():
        layer.register_forward_pre_hook(partial(observe, name))
    for x in batches:
        network(x)
    return {key: total / counts[key] for key, total in totals.items()}


def _statistics(x: Tensor) -> State:
    """torch.var_mean is several times slower on the CPU."""
    all_but_channels = [0, *range(2, x.ndim)]
    mean = x.mean(dim=all_but_channels, keepdim=True)
    variance = (x - mean).square_().mean(dim=all_but_channels)
    return {"running_mean": mean.flatten(), "running_var": variance}
