"""Classifiers and segmenters from torchvision, with dropout before their last layer."""

from typing import Any

from pydantic import NonNegativeInt
from torch import nn
lazy from torchvision import models
lazy from torchvision.models import vision_transformer

from uqrun.core.task import Task
from uqrun.errors import Refusal, suggest
from uqrun.models.dropout import Rate, add_before
from uqrun.models.layers import output_layers
from uqrun.models.pretrained import (
    Normalisation,
    Size,
    input_size,
    renormalise_input,
    resize_input,
    take_channels,
)

DEFAULT_CLASSIFIER = "resnet18"
DEFAULT_SEGMENTER = "deeplabv3_mobilenet_v3_large"
INCEPTIONS = ("googlenet", "inception_v3")
NATIVE_VIT_SIDE = 224
FIXED_SIDES = {"inception_v3": 299, "maxvit_t": 224}


def torchvision_model(
    task: Task,
    name: str | None,
    pretrained: bool,
    dropout: Rate,
    normalise: bool,
    min_size: NonNegativeInt,
    native_size: bool,
) -> nn.Module:
    name = name or (DEFAULT_SEGMENTER if task.segmentation else DEFAULT_CLASSIFIER)
    names = models.list_models(models.segmentation if task.segmentation else models)
    if name not in names:
        kind = "segmenter" if task.segmentation else "classifier"
        raise Refusal(f"model.name: torchvision has no {kind} {name}. {suggest(name, names)}")

    size = _size_for(name, input_size(task.size, min_size=min_size), native_size=native_size)
    options = _options(name, size, segmentation=task.segmentation)
    network = models.get_model(name, num_classes=len(task.classes), **options)
    published = models.get_model_weights(name).DEFAULT
    if pretrained:
        _copy_weights(models.get_model(name, weights=published), network)
    take_channels(network, task.channels)
    if normalise:
        transform = published.transforms()
        expected = Normalisation(transform.mean, transform.std)
        if name in INCEPTIONS:  # torchvision converts to these inside the network
            expected = Normalisation(mean=(0.5,) * 3, std=(0.5,) * 3)
        renormalise_input(network, task, expected)
    if not task.segmentation:
        resize_input(network, size, as_other_tools=native_size)
    for layer in output_layers(network.eval(), task):
        add_before(layer, dropout)
    return network


def _size_for(name: str, wanted: Size, *, native_size: bool) -> Size:
    if name in FIXED_SIDES:
        return FIXED_SIDES[name], FIXED_SIDES[name]
    if name.startswith("vit_"):  # which takes only squares
        side = NATIVE_VIT_SIDE if native_size else max(wanted)
        return input_size((side, side), multiple=int(name.rpartition("_")[2]))
    return wanted


def _options(name: str, size: Size, *, segmentation: bool) -> dict[str, Any]:
    """Those that give the published network's layers, and download nothing."""
    if segmentation:
        return {"weights_backbone": None, "aux_loss": not name.startswith("lraspp")}
    if name.startswith("vit_"):
        return {"image_size": size[0]}
    if name in INCEPTIONS:
        return {"aux_logits": name == "inception_v3", "init_weights": False}
    return {}


def _copy_weights(published: nn.Module, network: Any) -> None:
    """All but those of the layers that have an output for each class, unless those fit too."""
    state: Any = published.state_dict()
    if isinstance(network, vision_transformer.VisionTransformer):
        state = vision_transformer.interpolate_embeddings(
            network.image_size, network.patch_size, state
        )
    wanted = network.state_dict()
    fitting = {name: state[name] for name in wanted if state[name].shape == wanted[name].shape}
    network.load_state_dict(wanted | fitting)
