"""Networks of each kind, for the tests of methods."""

import plugins
import torch
from parts import CNN, LeNet, UNet, make_task

from uqrun.models.from_smp import Smp
from uqrun.models.from_timm import timm_classifier

NETWORKS = {
    "cnn": lambda: CNN(3, 4),
    "lenet": lambda: LeNet(3, 4),
    "unet": lambda: UNet(3, 4, width=4),
    "smp": lambda: Smp(3, 4, "unet", "tu-test_efficientnet", False, 0.2),
    "timm": lambda: timm_classifier(3, 4, "test_resnet", False, 0.2),
    "untraceable": lambda: plugins.Functional(3, 4),
}


def warmed(name):
    """With batch-norm statistics that are not the identity."""
    torch.manual_seed(0)
    network = NETWORKS[name]()
    for _ in range(3):
        network(2 * torch.randn(4, 3, 28, 28) + 1)
    return network.eval().requires_grad_(False)


def draws(method, network, x, state=None, seed=0):
    method.setup(network, state or {}, make_task(size=tuple(x.shape[-2:])))
    torch.manual_seed(seed)
    return torch.stack([outputs.clone() for outputs in method.draws(x)])
