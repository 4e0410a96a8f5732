"""Networks from timm and segmentation-models-pytorch, given the dropout that they lack."""

import inspect
from functools import partial
from typing import Any

import torch.fx
import torch.nn.functional as F
from torch import Tensor, nn

from uqrun.errors import Refusal, suggest
from uqrun.models.dropout import Rate, add_before, drop

torch.fx.wrap("drop")


@torch.fx.wrap
def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    return x if x.shape[-2:] == size else F.interpolate(x, size, mode="bilinear", antialias=True)


def _resize_input(size: tuple[int, int], _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return resize(inputs[0], size)


def timm_classifier(in_channels: int, num_classes: int, name: str, pretrained: bool, dropout: Rate) -> nn.Module:
    """Any timm classifier, with dropout before its last layer. One that needs a fixed size resizes its input."""
    import timm

    if ":" not in name and not timm.is_model(name):
        raise Refusal(f"model.name: timm has no model {name}. {suggest(name, timm.list_models())}")
    network: Any = timm.create_model(name, pretrained=pretrained, in_chans=in_channels, num_classes=num_classes)
    heads = network.get_classifier()
    for head in heads if isinstance(heads, tuple) else [heads]:
        add_before(head, dropout)
    if network.pretrained_cfg.get("fixed_input_size"):
        network.register_forward_pre_hook(partial(_resize_input, tuple(network.pretrained_cfg["input_size"][1:])))
    return network


class Smp(nn.Module):
    """Any smp architecture, at any image size, with channel dropout on the encoder's three deepest features.

    The encoder comes before all dropout, so MC dropout runs it once for all draws.
    """

    def __init__(
        self, in_channels: int, num_classes: int, architecture: str, encoder: str, pretrained: bool, dropout: Rate
    ) -> None:
        import segmentation_models_pytorch as smp

        super().__init__()
        if architecture.lower() not in smp.MODEL_ARCHITECTURES_MAPPING:
            known = suggest(architecture, smp.MODEL_ARCHITECTURES_MAPPING)
            raise Refusal(f"model.architecture: smp has no {architecture}. {known}")
        weights = (True if encoder.startswith("tu-") else "imagenet") if pretrained else None
        model = smp.create_model(architecture, encoder, weights, in_channels=in_channels, classes=num_classes)
        if len(inspect.signature(model.decoder.forward).parameters) > 1:
            raise Refusal(f"model.architecture={architecture} has a decoder of its own kind. Use model=custom.")
        self.encoder, self.decoder, self.segmentation_head = model.encoder, model.decoder, model.segmentation_head
        self.dropout, self.stride = dropout, self.encoder.output_stride

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2], x.shape[3]
        features = list(self.encoder(F.pad(x, (0, -width % self.stride, 0, -height % self.stride))))
        features[-3:] = [drop(feature, self.dropout, self.training) for feature in features[-3:]]
        return self.segmentation_head(self.decoder(features))[:, :, :height, :width]
