import pytest
import torch
from commands import DIGITS, run
from networks import draws, warmed
from parts import make_task
from safetensors.torch import load_file
from torch import nn
from torch.distributions import Normal, kl_divergence

from uqrun.methods.variational import GaussianWeight, GaussianWeights, Variational
from uqrun.models.weights import stack


@pytest.mark.parametrize(("layers", "count"), [("last", 1), ("all", 5)])
def test_the_penalty_is_the_kl_over_the_number_of_images(layers, count):
    hook = GaussianWeights(layers, prior_std=0.7, initial_std=0.05)
    network = hook.convert(warmed("lenet").requires_grad_(), make_task())
    converted = [module for module in network.modules() if hasattr(module, "parametrizations")]
    expected = 0
    for layer in converted:
        (gaussian,) = layer.parametrizations.weight
        nn.init.normal_(gaussian.log_growth)
        posterior = Normal(layer.weight, 0.05 * gaussian.log_growth.exp())
        expected += kl_divergence(posterior, Normal(0, 0.7)).sum()
    assert len(converted) == count
    torch.testing.assert_close(hook.penalty(network, 40), expected / 40)


def test_the_draws_have_the_posteriors_mean_and_spread():
    torch.manual_seed(0)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4))
    x = 9 * torch.randn(5, 3, 28, 28)
    mean = network(x)
    method = Variational(num_estimators=2000, layers="last", prior_std=1, initial_std=0.1)
    network = method.training_hook().convert(network, make_task())
    gaussian = next(one for one in network.modules() if isinstance(one, GaussianWeight))
    found = draws(method, network, x, stack([{"layer_0": gaussian.noise()} for _ in range(2000)]))
    variance = 0.01 * network[:-1](x).square().sum(1, keepdim=True).expand(5, 4)
    torch.testing.assert_close(found.var(0), variance, rtol=0.15, atol=0)
    torch.testing.assert_close(found.mean(0), mean, rtol=0, atol=0.03)


def test_all_layers_learn_their_deviations():
    found = run("run", *DIGITS, "method=variational", "method.layers=all", "trainer.epochs=6")
    growths = [
        one for name, one in load_file("run/weights.safetensors").items() if "growth" in name
    ]
    assert [bool(growth.any()) for growth in growths] == [True] * 5
    assert found["results"]["test"]["mutual_information"] > 1e-4
