"""Finding the parts of any network: the layers that make its output, and its backbone."""

from torch import nn

from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.models.dataflow import calls_that_count

Layer = nn.Linear | nn.Conv2d
BACKBONE_NAMES = ("backbone", "encoder")


def output_layers(network: nn.Module, task: Task) -> list[nn.Module]:
    """The layers with weights after which no other comes. Some networks add up several."""
    calls = [call for call in calls_that_count(network, task) if _is_weighted_layer(call.module)]
    followed = 0
    for call in calls:
        followed |= call.sources
    return [call.module for call in calls if not call.mark & followed]


def last_layer(network: nn.Module, task: Task, user: str) -> Layer:
    """The one that makes the logits. `user` is what cannot do without it."""
    layers = output_layers(network, task)
    layer = layers[-1] if layers else None
    if isinstance(layer, Layer) and getattr(layer, "groups", 1) == 1:
        classes = len(task.classes)
        if len(layer.weight) == classes or (len(layer.weight), classes) == (1, 2):
            return layer
    raise Refusal(
        f"{user} needs a last Linear or Conv2d layer with an output for each class, not {layer}."
    )


def named_backbone(network: nn.Module, task: Task) -> nn.Module | None:
    """The module that goes by one of the usual names, if any does."""
    base = getattr(network, "base_model", network)  # transformers' name
    if isinstance(base, nn.Module) and base is not network:
        return base
    by_depth = sorted(network.named_modules(), key=lambda pair: pair[0].count("."))
    for name, module in by_depth:
        # In a classifier, an `encoder` is only the blocks that follow the patch embedding.
        if name.rpartition(".")[2] in (BACKBONE_NAMES if task.segmentation else ("backbone",)):
            return module
    return None


def backbone_modules(network: nn.Module, task: Task) -> list[nn.Module]:
    """The pretrained part: a named backbone, or else all but the layers that make the output."""
    backbone = named_backbone(network, task)
    if backbone is not None:
        return list(backbone.modules())
    head = {module for layer in output_layers(network, task) for module in layer.modules()}
    return [module for module in network.modules() if module not in head]


def backbone_parameters(network: nn.Module, task: Task) -> set[nn.Parameter]:
    modules = backbone_modules(network, task)
    return {parameter for module in modules for parameter in module.parameters(recurse=False)}


def replace_layer(network: nn.Module, old: nn.Module, new: nn.Module) -> nn.Module:
    """Returns the network. The old layer's hooks, such as its dropout, move to the new one."""
    for hook in old._forward_pre_hooks.values():
        new.register_forward_pre_hook(hook)
    for hook in old._forward_hooks.values():
        new.register_forward_hook(hook)
    for name, module in list(network.named_modules()):
        if name and module is old:
            network.set_submodule(name, new)
    return new if network is old else network


def _is_weighted_layer(module: nn.Module) -> bool:
    """A transformer's own class token, say, does not make the whole network a layer."""
    is_leaf = next(module.children(), None) is None
    return isinstance(module, Layer) or (is_leaf and next(module.parameters(), None) is not None)
