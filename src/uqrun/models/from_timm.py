"""Classifiers from timm, given the dropout that they lack."""

from functools import partial
from typing import Any

import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.errors import Refusal, suggest
from uqrun.models.dropout import Rate, add_before


def timm_classifier(
    in_channels: int, num_classes: int, name: str, pretrained: bool, dropout: Rate
) -> nn.Module:
    """With dropout before its last layer. One that needs a fixed size resizes its input."""
    import timm  # slow to import

    has_a_source = ":" in name  # as hf-hub:owner/repo has
    if not has_a_source and not timm.is_model(name):
        raise Refusal(f"model.name: timm has no model {name}. {suggest(name, timm.list_models())}")
    network: Any = timm.create_model(
        name, pretrained=pretrained, in_chans=in_channels, num_classes=num_classes
    )
    classifier = network.get_classifier()
    heads = classifier if isinstance(classifier, tuple) else [classifier]
    for head in heads:
        add_before(head, dropout)
    if network.pretrained_cfg.get("fixed_input_size"):
        _, height, width = network.pretrained_cfg["input_size"]
        network.register_forward_pre_hook(partial(_resize_input, (height, width)))
    return network


def _resize_input(size: tuple[int, int], _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return resize(inputs[0], size)


@torch.fx.wrap
def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    if x.shape[-2:] == size:
        return x
    return F.interpolate(x, size, mode="bilinear", antialias=True)
