"""Segmenters from segmentation-models-pytorch, given the dropout that they lack."""

import json
from typing import Any

import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn
lazy import segmentation_models_pytorch as smp
lazy from segmentation_models_pytorch.encoders import get_preprocessing_params

from uqrun.core.signatures import parameters_of
from uqrun.core.task import Task
from uqrun.errors import Refusal, suggest
from uqrun.models.dropout import Rate, drop
from uqrun.models.from_timm import normalisation_of
from uqrun.models.pretrained import Normalisation, renormalise_input

torch.fx.wrap("drop")  # tracing keeps a function whole only where its own module says so

DEEPEST = 3  # how many of the encoder's features get dropout


class Smp(nn.Module):
    """Any architecture, at any image size, with channel dropout on the encoder's deepest features.

    The encoder comes before all dropout, so MC dropout runs it once for all draws.
    """

    def __init__(
        self,
        task: Task,
        architecture: str,
        encoder: str,
        pretrained: bool,
        dropout: Rate,
        normalise: bool,
        description: str | None,
    ) -> None:
        super().__init__()
        if architecture.lower() not in smp.MODEL_ARCHITECTURES_MAPPING:
            hint = suggest(architecture, smp.MODEL_ARCHITECTURES_MAPPING)
            raise Refusal(f"model.architecture: smp has no {architecture}. {hint}")
        model = smp.create_model(
            architecture,
            encoder_name=encoder,
            encoder_weights=_weights_option(encoder) if pretrained else None,
            in_channels=task.channels,
            classes=len(task.classes),
        )
        if len(parameters_of(model.decoder.forward)) > 1:
            raise Refusal(
                f"model.architecture={architecture} has a decoder of its own kind. "
                "Use model=custom."
            )
        self.encoder = model.encoder
        self.decoder = model.decoder
        self.segmentation_head = model.segmentation_head
        self.dropout = dropout
        self.stride = self.encoder.output_stride
        if description:
            renormalise_input(self, task, Normalisation(**json.loads(description)))
        elif normalise:
            renormalise_input(self, task, normalisation_of(self.encoder.model))

    def forward(self, x: Tensor) -> Tensor:
        height = x.shape[2]
        width = x.shape[3]
        to_whole_strides = (0, -width % self.stride, 0, -height % self.stride)
        features = list(self.encoder(F.pad(x, to_whole_strides)))
        dropped = [drop(feature, self.dropout, self.training) for feature in features[-DEEPEST:]]
        logits = self.segmentation_head(self.decoder(features[:-DEEPEST] + dropped))
        return logits[:, :, :height, :width]


def describe(settings: dict[str, Any], _task: Task) -> str | None:
    """As JSON, the normalisation of one of smp's own encoders, which only the Hub has."""
    encoder = settings["encoder"]
    if not settings["normalise"] or encoder.startswith("tu-"):
        return None
    try:
        found = get_preprocessing_params(encoder)
    except Exception as error:  # the Hub's errors share no base class
        raise Refusal(f"model.encoder: {encoder} could not be loaded. {error!r}") from error
    return json.dumps({"mean": found["mean"], "std": found["std"]})


def _weights_option(encoder: str) -> str | bool:
    is_from_timm = encoder.startswith("tu-")
    return True if is_from_timm else "imagenet"
