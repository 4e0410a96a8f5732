import pytest
import torch
from networks import NETWORKS, draws, warmed
from parts import Laplace, make_task
from torch import nn

from uqrun.methods import laplace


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
    hessian = laplace.kronecker_hessian(layer, layer, x.split(2))
    (root,) = hessian.offsets(torch.eye(mode.numel()).double().view(-1, *mode.shape), [0.5])
    torch.testing.assert_close(
        (root.flatten(1).T @ root.flatten(1)).float(), expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_laplace_at_the_mode_is_the_network(name):
    network, x = warmed(name), torch.randn(2, 3, 28, 28)
    mode, expected = laplace.weight_matrix(laplace.last_layer(network, make_task())), network(x)
    found = draws(Laplace(), network, x, {"weights": torch.stack([mode, 2 * mode])})
    torch.testing.assert_close(found, torch.stack([expected, 2 * expected]), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(network(x), expected, atol=0, rtol=0)
