"""Digests of a built network that do not depend on the seed, nor on torch's version."""

from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from uqrun.models.weights import serialise
from uqrun.storage.files import digest

# A library's layers gain attributes from one version to the next, so only these count there.
LIBRARIES = ("torch", "torchvision", "timm", "segmentation_models_pytorch", "transformers")
LIBRARY_ATTRIBUTES = {
    "align_corners",
    "approximate",
    "dilation",
    "drop_prob",
    "drop_rate",
    "eps",
    "groups",
    "kernel_size",
    "mode",
    "momentum",
    "negative_slope",
    "num_groups",
    "num_heads",
    "output_size",
    "p",
    "padding",
    "padding_mode",
    "scale_factor",
    "stride",
}
OF_EVERY_MODULE = set(vars(nn.Module()))


def digests_of(network: nn.Module, twin: nn.Module) -> dict[str, str]:
    """The twin was built alike under another seed. What the two do not share is random."""
    twins_layers = _layers(twin)
    layers = {
        name: {
            key: value
            for key, value in layer.items()
            if twins_layers.get(name, {}).get(key) == value
        }
        for name, layer in _layers(network).items()
    }
    twins_tensors = _tensors(twin)
    preset = {
        name: tensor
        for name, tensor in _tensors(network).items()
        if name in twins_tensors and torch.equal(tensor, twins_tensors[name])
    }
    return {"structure": digest(layers), "preset_weights": digest(serialise(preset))}


def is_from_a_library(module: nn.Module) -> bool:
    """uqrun counts as one."""
    return type(module).__module__.partition(".")[0] in (*LIBRARIES, "uqrun")


def _layers(network: nn.Module) -> dict[str, dict[str, Any]]:
    layers = {}
    for name, module in network.named_modules():
        layer = {"class": type(module).__name__, **_attributes(module)}
        for parameter_name, parameter in module.named_parameters(recurse=False):
            shape = None if is_lazy(parameter) else list(parameter.shape)
            layer[parameter_name] = [shape, parameter.requires_grad]
        layers[name] = layer
    return layers


def _attributes(module: nn.Module) -> dict[str, Any]:
    names = vars(module).keys() - OF_EVERY_MODULE
    if is_from_a_library(module):
        names &= LIBRARY_ATTRIBUTES
    return {name: vars(module)[name] for name in names if _is_plain(vars(module)[name])}


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(inner) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    """Including buffers that are not saved, and tensors that are only attributes."""
    tensors: dict[str, Any] = dict(network.named_parameters()) | dict(network.named_buffers())
    for name, module in network.named_modules():
        tensors |= {
            f"{name}.{key}": value for key, value in vars(module).items() if torch.is_tensor(value)
        }
    return {name: tensor for name, tensor in tensors.items() if not is_lazy(tensor)}
