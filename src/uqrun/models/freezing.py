"""Parts of a network that training leaves alone, batch-norm statistics included."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from uqrun.core.task import Task
from uqrun.models.layers import backbone_modules

KEEPS_STATISTICS = "keeps_statistics"


def freeze_backbone(network: nn.Module, task: Task) -> None:
    for module in backbone_modules(network, task):
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad = False
        if isinstance(module, _BatchNorm):
            setattr(module, KEEPS_STATISTICS, True)


def start_training(network: nn.Module) -> None:
    """`network.train()`, but for the batch norm of a frozen backbone."""
    network.train()
    for module in network.modules():
        if getattr(module, KEEPS_STATISTICS, False):
            module.eval()


def left_in_evaluation_mode(network: nn.Module) -> set[nn.Module]:
    """The modules that stay so in training, whether the network or a setting has it so."""
    modes = {module: module.training for module in network.modules()}
    start_training(network)
    frozen = {module for module in network.modules() if not module.training}
    for module, training in modes.items():
        module.training = training
    return frozen
