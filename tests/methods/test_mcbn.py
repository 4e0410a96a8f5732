import copy

import pytest
import torch
from commands import DIGITS, QUICK, ROADS, run
from networks import draws, warmed
from parts import Mcbn
from safetensors.torch import load_file
from torch import nn

from uqrun.models.batch_norm import measure_statistics
from uqrun.models.weights import stack


def test_mcbn_refuses_a_small_training_set_before_training(refusal, tmp_path):
    assert "method.mc_batch_size=32" in refusal(*ROADS, "method=mcbn")
    assert not (tmp_path / "outputs/checkpoints").exists()


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_mcbn_takes_each_batchs_own_biased_statistics(dimensions):
    class Subclass(getattr(nn, f"BatchNorm{dimensions}d")):
        pass

    network, shape = nn.Sequential(nn.Dropout(0.5), Subclass(1)).eval(), (-1, 1, *[1] * dimensions)
    before = copy.deepcopy(network.state_dict())
    found = [
        measure_statistics(network, [torch.tensor(batch).view(shape)])
        for batch in ([0.0, 2], [4.0, 6])
    ]
    outputs = [
        torch.func.functional_call(network, one, torch.tensor(3.0).view(shape)).item()
        for one in found
    ]
    assert outputs == pytest.approx([2, -2], abs=1e-4)
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["lenet", "smp"])
def test_an_mcbn_draw_is_what_training_mode_gives_on_its_batch(name):
    network, batches = warmed(name), torch.randn(2, 16, 3, 28, 28)
    before = copy.deepcopy(network.state_dict())
    found = draws(
        Mcbn(),
        network,
        batches[0],
        stack([measure_statistics(network, [batch]) for batch in batches]),
    )
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)
    for module in network.modules():
        module.training = isinstance(module, nn.BatchNorm2d)
    torch.testing.assert_close(found[0], network(batches[0]), atol=2e-3, rtol=1e-3)
    assert not torch.allclose(found[0], found[1], atol=1e-3)


@pytest.mark.parametrize("method", ["swag", "mcbn"])
def test_batch_norm_that_the_network_keeps_frozen_is_not_measured_again(method):
    model = ["model=custom", "model._target_=own_models.WithFrozenNorm"]
    run("run", *DIGITS, *model, f"method={method}", *QUICK[method], "num_estimators=2")
    measured = [name for name in load_file("run/fitted.safetensors") if "running_mean" in name]
    assert measured == ["method.0.head.0.running_mean", "method.1.head.0.running_mean"]
