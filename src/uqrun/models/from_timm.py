"""Classifiers from timm, given the dropout that they lack."""

from contextlib import suppress
from typing import Any

from pydantic import NonNegativeInt
from torch import nn
lazy import timm

from uqrun.core.task import Task
from uqrun.errors import Refusal, suggest
from uqrun.models.dropout import Rate, add_before
from uqrun.models.pretrained import (
    Normalisation,
    Size,
    input_size,
    renormalise_input,
    resize_input,
)


def timm_classifier(
    task: Task,
    name: str,
    pretrained: bool,
    dropout: Rate,
    normalise: bool,
    min_size: NonNegativeInt,
    native_size: bool,
) -> nn.Module:
    """With dropout before its last layer."""
    network = create(
        name, task, pretrained=pretrained, classes=len(task.classes), any_size=not native_size
    )
    classifier = network.get_classifier()
    heads = classifier if isinstance(classifier, tuple | nn.ModuleList) else [classifier]
    for head in heads:
        add_before(head, dropout)
    if normalise:
        renormalise_input(network, task, normalisation_of(network))
    wanted = input_size(task.size, min_size=min_size)
    size = size_for(network, wanted, native_size=native_size)
    resize_input(network, size, as_other_tools=native_size)
    return network


def create(name: str, task: Task, *, pretrained: bool, classes: int, any_size: bool) -> Any:
    """With `any_size`, a ViT interpolates its position embeddings to suit each input."""
    has_a_source = ":" in name  # as hf-hub:owner/repo has
    if not has_a_source and not timm.is_model(name):
        raise Refusal(f"model.name: timm has no model {name}. {suggest(name, timm.list_models())}")
    options: Any = {"pretrained": pretrained, "in_chans": task.channels, "num_classes": classes}
    if any_size:
        with suppress(TypeError):  # only transformers know the option
            return timm.create_model(name, dynamic_img_size=True, **options)
    return timm.create_model(name, **options)


def normalisation_of(network: Any) -> Normalisation:
    return Normalisation(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])


def size_for(network: Any, wanted: Size, *, native_size: bool = False) -> Size:
    """The nearest to it that the network takes."""
    if getattr(network, "dynamic_img_size", False) and not native_size:
        return input_size(wanted, multiple=max(network.patch_embed.patch_size))
    if network.pretrained_cfg.get("fixed_input_size"):
        _, height, width = network.pretrained_cfg["input_size"]
        return height, width
    return wanted
