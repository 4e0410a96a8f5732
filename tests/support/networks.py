"""Networks of each kind, for the tests of methods."""

import plugins
import torch
from parts import CNN, LeNet, UNet, make_task

from uqrun.models.from_smp import Smp
from uqrun.models.from_timm import timm_classifier


def smp(architecture, encoder, task=None):
    task = task or make_task(segmentation=True)
    return Smp(task, architecture, encoder, False, 0.2, normalise=False, description=None)


def timm(name, task=None, **settings):
    settings = {"normalise": False, "min_size": 0, "native_size": False} | settings
    return timm_classifier(task or make_task(), name, pretrained=False, dropout=0.2, **settings)


NETWORKS = {
    "cnn": lambda: CNN(3, 4),
    "lenet": lambda: LeNet(3, 4),
    "unet": lambda: UNet(3, 4, width=4),
    "smp": lambda: smp("unet", "tu-test_efficientnet"),
    "timm": lambda: timm("test_resnet"),
    "untraceable": lambda: plugins.Functional(3, 4),
}


def warmed(name):
    """With batch-norm statistics that are not the identity."""
    torch.manual_seed(0)
    network = NETWORKS[name]()
    for _ in range(3):
        network(2 * torch.randn(4, 3, 28, 28) + 1)
    return network.eval().requires_grad_(False)


def task_for(network, x):
    return make_task(segmentation=network(x).ndim == 4, size=tuple(x.shape[-2:]))


def draws(method, network, x, state=None, seed=0):
    method.setup(network, state or {}, task_for(network, x))
    torch.manual_seed(seed)
    return torch.stack([outputs.clone() for outputs in method.draws(x)])
