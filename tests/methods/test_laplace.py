from pathlib import Path

import pytest
import torch
from commands import DIGITS, run
from networks import NETWORKS, draws, task_for, warmed
from parts import Laplace
from torch import nn

from uqrun.methods import laplace
from uqrun.models.layers import last_layer


@pytest.mark.parametrize("case", ["one image", "many images", "convolution"])
def test_laplace_covariance_matches_an_autograd_hessian(case):
    """The Kronecker form is exact for one image, and wherever all have the same probabilities."""
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 3, 3, padding=1) if case == "convolution" else nn.Linear(4, 3)
    x = torch.randn({"one image": (1, 4), "many images": (9, 4), "convolution": (5, 2, 4, 3)}[case])
    layer.weight.data *= case == "one image"
    mode = laplace.weight_matrix(layer).detach()

    def nll(flat):
        matrix = flat.view(mode.shape)
        weights = {"weight": matrix[:, :-1].reshape(layer.weight.shape), "bias": matrix[:, -1]}
        return -torch.func.functional_call(layer, weights, x).log_softmax(1)[:, 0].mean() * len(x)

    expected = torch.linalg.inv(
        torch.autograd.functional.hessian(nll, mode.flatten()) + 0.5 * torch.eye(mode.numel())
    )
    posterior = laplace.fit_posterior(layer, layer, x.split(2))
    units = torch.eye(mode.numel()).view(-1, *mode.shape)
    offsets = [torch.linalg.multi_dot(posterior.offset(unit, 0.5)).T for unit in units]
    root = torch.stack(offsets).flatten(1)
    torch.testing.assert_close(root.T @ root, expected, atol=1e-4, rtol=1e-4)


def test_the_draws_are_the_same_each_time_and_have_the_posteriors_spread():
    torch.manual_seed(0)
    layer = nn.Linear(4, 4)
    network = nn.Sequential(nn.AdaptiveAvgPool2d((2, 1)), nn.Flatten(), nn.Linear(6, 4), layer)
    x = torch.randn(8, 3, 28, 28)
    posterior = laplace.fit_posterior(network, layer, [x])
    state = vars(posterior) | {"prior_precision": torch.tensor(1e4)}  # which outweighs the data
    method = Laplace(num_estimators=2000)
    found = draws(method, network, x, state)
    assert torch.equal(found, draws(method, network, x, state))
    variances = (network[:-1](x).square().sum(1, keepdim=True) + 1) / 1e4
    torch.testing.assert_close(found.var(0), variances.expand(8, 4), rtol=0.15, atol=0)


def test_what_laplace_holds_does_not_grow_with_the_draws(store):
    sizes = []
    for count in 2, 20:
        run("run", store, *DIGITS, "method=laplace", f"num_estimators={count}")
        sizes.append(Path("run/fitted.safetensors").stat().st_size)
    assert sizes[1] < 1.01 * sizes[0]


@pytest.mark.parametrize("name", NETWORKS)
def test_laplace_at_the_mode_is_the_network(name):
    network, x = warmed(name), torch.randn(2, 3, 28, 28)
    task = task_for(network, x)
    mode, expected = laplace.weight_matrix(last_layer(network, task, "")), network(x)
    found = draws(Laplace(), network, x, {"weights": torch.stack([mode, 2 * mode])})
    torch.testing.assert_close(found, torch.stack([expected, 2 * expected]), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(network(x), expected, atol=0, rtol=0)
