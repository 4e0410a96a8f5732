"""`uqrun.evaluate`."""

import copy
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from commands import DIGITS, ROADS, run
from own_models import Returning
from parts import LeNet, arrays, load_dataset
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassCohenKappa

import uqrun
from uqrun.errors import Refusal
from uqrun.storage.files import flatten


def as_users_have_it(images):
    pixels, labels = map(torch.from_numpy, arrays(images))
    mean, std = (torch.tensor(one).view(-1, 1, 1) for one in (images.task.mean, images.task.std))
    return TensorDataset((pixels / 255 - mean) / std, labels)


def noise(count=20, seed=0, labels=None):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 10 if labels is None else labels
    return TensorDataset(torch.randn(count, 1, 28, 28, generator=generator), labels)


def figures(result):
    """Intervals are resampled by a set's fingerprint, which is of other numbers here."""
    return {
        name: value
        for name, value in flatten(result)
        if not name.startswith(("intervals", "fingerprint", "notes"))
    }


@pytest.mark.gpu
@pytest.mark.parametrize(
    "method",
    [
        "mc_dropout",
        "dec",
        "laplace",
        "tta",
    ],
)
@pytest.mark.parametrize("task", ["classification", "segmentation"])
@pytest.mark.slow
def test_a_runs_network_and_data_give_that_runs_metrics(task, method):
    fitted = {"method": method, "calibration": "temperature", "conformal": "aps"}
    command = [*(DIGITS if task == "classification" else ROADS), "trainer.precision=fp32"]
    command += ["optimizer.lr=0.02", "conformal.alpha=0.4", "num_estimators=3"]
    expected = run("run", *command, *(f"{key}={value}" for key, value in fitted.items()))
    if task == "classification":
        data = load_dataset("mnist", os.environ["UQRUN_DATA"])
    else:
        data = load_dataset("toy_roads", images=24, size=[16, 32])
    found = uqrun.evaluate(
        uqrun.load("run").network,
        **{name: as_users_have_it(images) for name, images in data.by_name().items()},
        **fitted | {"conformal": {"name": "aps", "alpha": 0.4}},
        num_estimators=3,
        classes=data.task.classes,
        flip=data.task.flip,
        precision="fp32",
    )
    for name, result in expected["results"].items():
        ours = figures(found["results"][name])
        for metric, value in figures(result).items():
            # Rounding may move one image over a bin's edge.
            assert ours[metric] == pytest.approx(value, abs=0.011), (metric, ours[metric], value)
        assert ours["entropy"] == pytest.approx(result["entropy"], abs=1e-5)
    assert found.keys() == expected.keys() - {"choices", "files"}


def test_the_callers_model_and_process_stay_as_they_were(tmp_path):
    def surroundings():
        generators = random.getstate(), np.random.get_state()[1].tolist()
        return generators, torch.get_rng_state().tolist(), list(sys.path), list(sys.meta_path)

    network = LeNet(1, 10).train()
    state = copy.deepcopy(network.state_dict())
    data = {"test": noise(), "val": noise(seed=1), "train": noise(40, seed=2)}
    before = surroundings()
    for method in "mc_dropout", {"name": "swag", "epochs": 2}, {"name": "mcbn", "mc_batch_size": 4}:
        found = uqrun.evaluate(network, **data, method=method, num_estimators=2)
        assert found["results"]["test"]["mutual_information"] > 0
    assert surroundings() == before
    assert all(module.training and not module._forward_hooks for module in network.modules())
    torch.testing.assert_close(network.state_dict(), state, atol=0, rtol=0)
    assert not list(tmp_path.iterdir())


def test_it_needs_no_hydra():
    program = (
        "import sys, uqrun; assert 'torch' not in sys.modules; import torch;"
        "net = torch.nn.Conv2d(1, 2, 1); masks = [(torch.ones(1, 4, 4), torch.ones(4, 4))];"
        "uqrun.evaluate(net, masks); assert 'hydra' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_ensemble_is_the_mean_of_its_networks():
    networks = [LeNet(1, 10).eval() for _ in range(3)]
    x, labels = noise().tensors
    probs = torch.stack([network(x).softmax(1) for network in networks]).mean(0)
    found = uqrun.evaluate(networks, noise(), extra_metrics={"kappa": MulticlassCohenKappa(10)})
    test = found["results"]["test"]
    assert test["nll"] == pytest.approx(-probs[range(20), labels].log().mean().item(), abs=1e-5)
    assert test["extra"]["kappa"] == pytest.approx(MulticlassCohenKappa(10)(probs, labels).item())


def test_masks_are_scored_at_their_own_size_without_what_is_ignored():
    masks = torch.randint(3, (4, 1, 20, 24))
    masks[:, :, :5] = 255
    data = [(torch.randn(3, 10, 12), mask.numpy(), "a name") for mask in masks]
    found = uqrun.evaluate(Returning(3, 3, "dict", masks=True), data)["results"]["test"]
    assert found["count"] == 4 * 15 * 24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test": DataLoader(noise())}, "give its `dataset`"),
        ({"test": noise(labels=torch.arange(20))}, r"test\[10\] has the label 10"),
        ({"test": noise(labels=torch.eye(20)[:, :10])}, "a class number or a mask"),
        ({"test": [*noise(), (torch.zeros(1, 9, 9), 0)]}, r"test\[20\] has an input"),
        ({"val": noise()}, "test has the images of val"),
        ({"calibration": "temperature"}, "needs labelled images in the val split"),
        ({"method": "mc_droput"}, "Did you mean mc_dropout"),
        ({"method": {"name": "tta", "shift": 9}}, "method.shift=9 is not allowed"),
        ({"method": "sngp"}, "start_from"),
        ({"method": "ensemble"}, "a list"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(Refusal, match=message):
        uqrun.evaluate(LeNet(1, 10), **{"test": noise()} | arguments)
