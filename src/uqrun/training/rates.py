"""The learning rates that suit a network, for where `optimizer.lr` is `auto`."""

from dataclasses import replace

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from uqrun.core.task import Task
from uqrun.models.layers import backbone_parameters
from uqrun.training.optimizers import Optimizer

# At the head's rate, a pretrained transformer forgets what it knew. So does a ConvNeXt.
BACKBONE_LR_UNDER_LAYER_NORM = 0.03
GAIN_FOR_A_HEAD_ALONE = 10


def suited_to(optimizer: Optimizer, network: nn.Module, task: Task) -> Optimizer:
    """With numbers for both rates. Beside a rate that was set, the backbone's is the same."""
    backbone_lr = optimizer.backbone_lr
    if optimizer.lr != "auto":
        return replace(optimizer, backbone_lr=1 if backbone_lr is None else backbone_lr)
    if not any(one.requires_grad for one in backbone_parameters(network, task)):
        lr = optimizer.fine_tuning_lr * GAIN_FOR_A_HEAD_ALONE
        return replace(optimizer, lr=lr, backbone_lr=0)
    if backbone_lr is None:
        backbone_lr = BACKBONE_LR_UNDER_LAYER_NORM if _has_mostly_layer_norm(network) else 1
    return replace(optimizer, lr=optimizer.fine_tuning_lr, backbone_lr=backbone_lr)


def _has_mostly_layer_norm(network: nn.Module) -> bool:
    """By their names, since libraries have classes of their own for it."""
    names = [type(module).__name__ for module in network.modules()]
    layer_norms = sum("LayerNorm" in name or "rmsnorm" in name.lower() for name in names)
    batch_norms = sum(isinstance(module, _BatchNorm) for module in network.modules())
    return layer_norms > batch_norms
