import copy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import plugins
import pytest
import torch
import torch.nn.functional as F
from helpers import DIGITS, ROADS, run, save, saved
from safetensors.torch import load_file
from torch import nn

from uqrun.losses.logits import CrossEntropy
from uqrun.methods import laplace
from uqrun.methods.base import stack
from uqrun.methods.batch_statistics import measure
from uqrun.methods.mc_dropout import Masks, McDropout
from uqrun.methods.mcbn import Mcbn
from uqrun.methods.swag import Gaussian
from uqrun.methods.tracing import for_inference
from uqrun.methods.tta import Tta
from uqrun.models.classifiers import CNN, LeNet
from uqrun.models.libraries import Smp, timm_classifier
from uqrun.models.unet import UNet
from uqrun.prediction import pool
from uqrun.task import Task

NETWORKS = {
    "cnn": lambda: CNN(3, 4),
    "lenet": lambda: LeNet(3, 4),
    "unet": lambda: UNet(3, 4, width=4),
    "smp": lambda: Smp(3, 4, "unet", "tu-test_efficientnet", False, 0.2),
    "timm": lambda: timm_classifier(3, 4, "test_resnet", False, 0.2),
    "untraceable": lambda: plugins.Functional(3, 4),
}


def task(segmentation=False, size=(28, 28), flip=False):
    return Task(segmentation, tuple("abcd"), size, (0.5,) * 3, (0.5,) * 3, flip)


def warmed(name):
    """With batch-norm statistics that are not the identity."""
    torch.manual_seed(0)
    network = NETWORKS[name]()
    for _ in range(3):
        network(2 * torch.randn(4, 3, 28, 28) + 1)
    return network.eval().requires_grad_(False)


def draws(method, network, x, state=None, seed=0):
    method.setup(network, state or {}, task(size=tuple(x.shape[-2:])))
    torch.manual_seed(seed)
    return torch.stack([outputs.clone() for outputs in method.draws(x)])


@pytest.mark.parametrize("last_layer", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_fast_path_of_mc_dropout_gives_the_plain_one(name, last_layer):
    network, x = warmed(name), torch.randn(3, 3, 28, 28)
    before = copy.deepcopy(network.state_dict())
    found = draws(McDropout(4, last_layer=last_layer), network, x)
    with Masks() as counter:
        network(x)
    torch.manual_seed(0)
    masks = Masks(counter.calls - 1 if last_layer else 0, 4, stratified=True)
    for draw in found:
        with masks:
            torch.testing.assert_close(draw, network(x), atol=1e-4, rtol=1e-4)
        masks.next_draw()
    assert not torch.allclose(found[0], found[1])
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["cnn", "unet", "smp", "timm"])
def test_what_comes_before_dropout_is_left_out_of_the_draws(name):
    method = McDropout()
    method.setup(warmed(name), {}, task())
    assert any(isinstance(module, nn.Conv2d) for module in method.head.modules())
    assert not any(type(module) is nn.BatchNorm2d for module in method.tail.modules())


def test_an_image_does_not_depend_on_its_batch_mates():
    network, x = warmed("cnn"), torch.randn(3, 3, 28, 28)
    others = torch.cat([x[:1], 9 * torch.randn(2, 3, 28, 28)])
    torch.testing.assert_close(draws(McDropout(), network, x)[:, 0], draws(McDropout(), network, others)[:, 0])


def test_draws_never_repeat_the_batch():
    network, sizes = warmed("untraceable"), set()
    network.conv.register_forward_hook(
        lambda _, inputs, __: sizes.add(len(inputs[0])) if torch.is_tensor(inputs[0]) else None
    )
    assert len(draws(McDropout(64), network, torch.randn(3, 3, 28, 28))) == 64
    assert max(sizes) == 3


@pytest.mark.parametrize(("rate", "count"), [(0.1, 10), (0.25, 10), (0.5, 3), (0.03, 7)])
def test_each_stratified_draw_is_an_ordinary_mask(rate, count):
    torch.manual_seed(0)
    masks, found = Masks(0, count, stratified=True), []
    for _ in range(count):
        with masks:
            found.append([F.dropout(torch.ones(100_000), rate, False).numpy() for _ in range(2)])
        masks.next_draw()
    dropped = np.array(found) == 0
    np.testing.assert_allclose(dropped.mean(2), rate, atol=0.006)
    np.testing.assert_allclose(np.mean(found, axis=2), 1, atol=0.012)
    assert set(dropped.sum(0).ravel()) <= {np.floor(rate * count), np.ceil(rate * count)}
    assert (dropped[:, 0] & dropped[:, 1]).mean() == pytest.approx(rate**2, abs=0.004)  # two calls are independent


@pytest.mark.slow
def test_stratified_masks_cut_the_variance_of_a_trained_unet(store):
    def probs(*overrides):
        few = "dataset.images=8", "dataset.size=[32,64]"
        run("run", store, "figures=false", "save_predictions=true", *few, "weights=trained", *overrides)
        return saved("run")["probs"]

    assert run("trained", store, "figures=false")["results"]["test"]["miou"] > 0.5
    variances = {}
    for masks in "independent", "stratified":
        samples = np.array([probs(f"method.masks={masks}", f"seed={seed}") for seed in range(10)])
        variances[masks] = samples.var(0, ddof=1).mean()
    print(variances)
    assert variances["independent"] > 4 * variances["stratified"]
    bias = np.square(samples.mean(0) - probs("method.masks=independent", "num_estimators=400")).mean()
    assert bias < 2 * (variances["stratified"] / 10 + variances["independent"] / 40)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_mcbn_takes_each_batchs_own_biased_statistics(dimensions):
    class Subclass(getattr(nn, f"BatchNorm{dimensions}d")):
        pass

    network, shape = nn.Sequential(nn.Dropout(0.5), Subclass(1)).eval(), (-1, 1, *[1] * dimensions)
    before = copy.deepcopy(network.state_dict())
    found = [measure(network, [torch.tensor(batch).view(shape)]) for batch in ([0.0, 2], [4.0, 6])]
    outputs = [torch.func.functional_call(network, one, torch.tensor(3.0).view(shape)).item() for one in found]
    assert outputs == pytest.approx([2, -2], abs=1e-4)
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["lenet", "smp"])
def test_an_mcbn_draw_is_what_training_mode_gives_on_its_batch(name):
    network, batches = warmed(name), torch.randn(2, 16, 3, 28, 28)
    before = copy.deepcopy(network.state_dict())
    found = draws(Mcbn(), network, batches[0], stack([measure(network, [batch]) for batch in batches]))
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)
    for module in network.modules():
        module.training = isinstance(module, nn.BatchNorm2d)
    torch.testing.assert_close(found[0], network(batches[0]), atol=2e-3, rtol=1e-3)
    assert not torch.allclose(found[0], found[1], atol=1e-3)


def test_pooling_averages_probabilities():
    outputs = torch.randn(5, 2, 4, 3, 3, generator=torch.Generator().manual_seed(0)).double() * 3
    prediction, probs = pool(outputs, CrossEntropy()), outputs.softmax(2)
    torch.testing.assert_close(prediction.log_probs.exp(), probs.mean(0).float())
    information = torch.special.entr(probs.mean(0)).sum(1) - torch.special.entr(probs).sum(2).mean(0)
    torch.testing.assert_close(prediction.scores["mutual_information"], information.float())


def test_an_ensemble_of_one_network_twice_is_that_network(store):
    single = run("single", store, *DIGITS, "method=baseline")["results"]["test"]
    twice = run("twice", *DIGITS, "method=ensemble", "weights=[single,single/weights.safetensors]")["results"]["test"]
    assert twice["nll"] == pytest.approx(single["nll"], abs=1e-6)
    assert twice["mutual_information"] == pytest.approx(0, abs=1e-6)


def test_members_are_shared_with_the_baseline_and_with_no_other_seed():
    def keys(*overrides):
        return [(c["key"], c["reused"]) for c in run("run", *ROADS, "trainer.epochs=1", *overrides)["checkpoints"]]

    alone = [keys("method=baseline", f"member={member}")[0][0] for member in (0, 1)]
    assert keys("method=ensemble", "num_estimators=2") == [(key, True) for key in alone]
    assert not any(reused for _, reused in keys("method=ensemble", "num_estimators=2", "seed=1"))


def test_swag_moments_match_its_snapshots():
    torch.manual_seed(0)
    snapshots = 100 + torch.randn(7, 3).cumsum(0)
    gaussian = Gaussian(iter(snapshots), rank=4)
    torch.testing.assert_close(gaussian.mean, snapshots.mean(0))
    torch.testing.assert_close(gaussian.variance, snapshots.var(0, correction=0))
    deviations = torch.stack([snapshots[index] - snapshots[: index + 1].mean(0) for index in range(3, 7)])
    covariance = (snapshots.var(0, correction=0).diag() + deviations.T @ deviations / 3) / 2
    samples = torch.stack([gaussian.sample() for _ in range(20_000)])
    torch.testing.assert_close(samples.T.cov(), covariance, atol=0.04 * float(covariance.max()), rtol=0)


def test_swag_draws_come_from_the_stored_snapshots(tmp_path):
    metrics = run("run", *DIGITS, "method=swag", "method.epochs=3", "method.refresh_batches=1", "num_estimators=60")
    files = sorted((tmp_path / "outputs/checkpoints" / metrics["checkpoints"][1]["key"]).glob("epoch_*"))
    snapshots = torch.stack([load_file(file)["head.6.bias"] for file in files])
    fitted = load_file("run/fitted.safetensors")
    drawn = torch.stack([fitted[f"method.{number}.head.6.bias"] for number in range(60)])
    assert len(files) == 3
    assert ((drawn.mean(0) - snapshots.mean(0)).abs() < 4 * drawn.std(0) / 60**0.5).all()
    assert 0.5 < (drawn.std(0) / snapshots.std(0, correction=0)).mean() < 1.5
    assert not torch.equal(fitted["method.0.features.1.running_mean"], fitted["method.1.features.1.running_mean"])


def test_swag_decays_its_weights_as_its_authors_do():
    command = [*ROADS[:2], "figures=false", "model=custom", "model._target_=plugins.WithoutGradient"]
    run("run", *command, "method=swag", "method.epochs=2", "method.lr=0.5", "trainer.epochs=0")
    expected = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([expected], lr=0.5, momentum=0.9, weight_decay=1e-4)
    for _ in range(3):
        expected.grad = torch.zeros(1)
        optimizer.step()
    (snapshot,) = Path("outputs").rglob("epoch_1.safetensors")
    torch.testing.assert_close(load_file(snapshot)["spare"], expected.data, atol=1e-7, rtol=0)


@pytest.mark.parametrize("case", ["one row", "many rows", "convolution"])
def test_laplace_covariance_matches_an_autograd_hessian(case):
    """The Kronecker form is exact for one row, and wherever all rows have the same probabilities."""
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 3, 3, padding=1) if case == "convolution" else nn.Linear(4, 3)
    x = torch.randn({"one row": (1, 4), "many rows": (9, 4), "convolution": (5, 2, 4, 3)}[case])
    layer.weight.data *= case == "one row"
    mode = laplace.weight_matrix(layer).detach()

    def nll(flat):
        matrix = flat.view(mode.shape)
        weights = {"weight": matrix[:, :-1].reshape(layer.weight.shape), "bias": matrix[:, -1]}
        return -torch.func.functional_call(layer, weights, x).log_softmax(1)[:, 0].mean() * len(x)

    expected = torch.linalg.inv(torch.autograd.functional.hessian(nll, mode.flatten()) + 0.5 * torch.eye(mode.numel()))
    factors = laplace.kronecker_factors(layer, layer, x.split(2))
    (root,) = laplace.offsets(factors, torch.eye(mode.numel()).double().view(-1, *mode.shape), [0.5])
    torch.testing.assert_close((root.flatten(1).T @ root.flatten(1)).float(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_laplace_at_the_mode_is_the_network(name):
    network, x = warmed(name), torch.randn(2, 3, 28, 28)
    mode, expected = laplace.weight_matrix(laplace.last_layer(network, task())), network(x)
    found = draws(laplace.Laplace(), network, x, {"weights": torch.stack([mode, 2 * mode])})
    torch.testing.assert_close(found, torch.stack([expected, 2 * expected]), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(network(x), expected, atol=0, rtol=0)


@pytest.mark.parametrize("flip", [False, True])
def test_tta_undoes_its_views_on_masks(flip):
    torch.manual_seed(0)
    method, spec = Tta(shift=0.2, scale=0.2), task(True, (25, 40), flip)
    state = method.fit(SimpleNamespace(data=SimpleNamespace(task=spec)))
    assert (state["views"][:, 1] < 0).sum() == 4 * flip
    method.setup(nn.Identity(), state, spec)
    ramps = torch.stack([*torch.meshgrid(torch.arange(25.0), torch.arange(40.0), indexing="ij"), torch.ones(25, 40)])[
        None
    ]
    for outputs in method.draws(ramps):
        torch.testing.assert_close(outputs[..., 2:-2, 2:-2], ramps[..., 2:-2, 2:-2], atol=1e-3, rtol=0)
        torch.testing.assert_close(outputs, ramps, atol=0.8, rtol=0)


def test_folding_keeps_a_layer_that_is_used_twice():
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)

        def forward(self, x):
            return self.conv(self.norm(self.conv(x)))

    network, x = Shared(), torch.randn(2, 3, 28, 28)
    network(x + 3)
    torch.testing.assert_close(for_inference(network.eval(), task())(x), network(x))


def test_dec_does_not_collapse_on_64_classes(tmp_path):
    random = np.random.RandomState(0)
    for label in range(64):
        pattern = np.kron(random.randint(0, 200, (4, 4)), np.ones((4, 4)))
        for number in range(8):
            save(tmp_path / f"data/{label}/{number}.png", (pattern + random.randint(0, 30, (16, 16))).astype(np.uint8))
    metrics = run("run", "dataset=image_folder", "dataset.root=data", "method=dec", "figures=false")
    assert metrics["results"]["test"]["accuracy"] > 0.5
