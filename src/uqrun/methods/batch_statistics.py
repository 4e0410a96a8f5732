"""Batch-norm statistics measured afresh, for MCBN and SWAG."""

import copy
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from uqrun.models.weights import State


def batch_norms(network: nn.Module) -> dict[str, _BatchNorm]:
    layers = network.named_modules()
    return {name: layer for name, layer in layers if isinstance(layer, _BatchNorm) and layer.running_mean is not None}


@torch.no_grad()
def measure(network: nn.Module, batches: Iterable[Tensor]) -> State:
    """Each layer's mean and biased variance, averaged over the batches, with dropout off. The network is untouched.

    Each batch is normalised by its own statistics on the way, as in training.
    """
    network = copy.deepcopy(network).eval()
    names = {layer: name for name, layer in batch_norms(network).items()}
    totals: State = {}
    counts: Counter[str] = Counter()

    def observe(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0].float()
        others = [0, *range(2, x.ndim)]
        mean = x.mean(others, keepdim=True)  # torch.var_mean is several times slower on the CPU
        variance, mean = (x - mean).square_().mean(others), mean.flatten()
        for buffer, value in ("running_mean", mean), ("running_var", variance):
            layer.get_buffer(buffer).copy_(value)
            key = f"{names[layer]}.{buffer}".lstrip(".")  # type: ignore[index]
            totals[key] = totals.get(key, 0) + value
            counts[key] += 1

    for layer in names:
        layer.register_forward_pre_hook(observe)
    for x in batches if names else ():
        network(x)
    return {key: total / counts[key] for key, total in totals.items()}
