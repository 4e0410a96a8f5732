import copy
from unittest import mock

import numpy as np
import plugins
import pytest
import torch
import torch.nn.functional as F
from commands import DIGITS, run, saved
from networks import NETWORKS, draws, warmed
from parts import McDropout, make_task
from torch import nn

from uqrun.methods.mc_dropout import DropoutCounter, DropoutSampler


@pytest.mark.parametrize("last_layer", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_fast_path_of_mc_dropout_gives_the_plain_one(name, last_layer):
    network, x = warmed(name), torch.randn(3, 3, 28, 28)
    before = copy.deepcopy(network.state_dict())
    found = draws(McDropout(num_estimators=4, last_layer=last_layer), network, x)
    with DropoutCounter() as counter:
        network(x)
    torch.manual_seed(0)
    sampled = range(counter.calls if last_layer else 1, counter.calls + 1)
    masks = DropoutSampler(4, sampled, stratified=True)
    for draw in found:
        with masks:
            torch.testing.assert_close(draw, network(x), atol=1e-4, rtol=1e-4)
        masks.next_draw()
    assert not torch.allclose(found[0], found[1])
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["cnn", "unet", "smp", "timm"])
def test_what_comes_before_dropout_is_left_out_of_the_draws(name):
    method = McDropout()
    method.setup(warmed(name), {}, make_task())
    assert any(isinstance(module, nn.Conv2d) for module in method.split.early.modules())
    assert not any(type(module) is nn.BatchNorm2d for module in method.split.suffix.modules())


def test_an_image_does_not_depend_on_its_batch_mates():
    network, x = warmed("cnn"), torch.randn(3, 3, 28, 28)
    others = torch.cat([x[:1], 9 * torch.randn(2, 3, 28, 28)])
    torch.testing.assert_close(
        draws(McDropout(), network, x)[:, 0], draws(McDropout(), network, others)[:, 0]
    )


def test_draws_never_repeat_the_batch():
    network, sizes = warmed("untraceable"), set()
    network.conv.register_forward_hook(
        lambda _, inputs, __: sizes.add(len(inputs[0])) if torch.is_tensor(inputs[0]) else None
    )
    assert len(draws(McDropout(num_estimators=64), network, torch.randn(3, 3, 28, 28))) == 64
    assert max(sizes) == 3


@pytest.mark.parametrize(("rate", "count"), [(0.1, 10), (0.25, 10), (0.5, 3), (0.03, 7)])
def test_each_stratified_draw_is_an_ordinary_mask(rate, count):
    torch.manual_seed(0)
    masks, found = DropoutSampler(count, [1, 2], stratified=True), []
    for _ in range(count):
        with masks:
            found.append([F.dropout(torch.ones(100_000), rate, False).numpy() for _ in range(2)])
        masks.next_draw()
    dropped = np.array(found) == 0
    np.testing.assert_allclose(dropped.mean(2), rate, atol=0.006)
    np.testing.assert_allclose(np.mean(found, axis=2), 1, atol=0.012)
    assert set(dropped.sum(0).ravel()) <= {np.floor(rate * count), np.ceil(rate * count)}
    assert (dropped[:, 0] & dropped[:, 1]).mean() == pytest.approx(
        rate**2, abs=0.004
    )  # two calls are independent


@pytest.mark.slow
def test_stratified_masks_cut_the_variance_of_a_trained_unet(store):
    def probs(*overrides):
        run(
            "run",
            store,
            "figures=false",
            "scores=[]",
            "save_predictions=true",
            "dataset.images=16",  # of the training's size: at another, the gain can be small
            "weights=trained",
            *overrides,
        )
        return saved("run")["probs"]

    assert run("trained", store, "figures=false")["results"]["test"]["miou"] > 0.5
    variances = {}
    for masks in "independent", "stratified":
        samples = np.array([probs(f"method.masks={masks}", f"seed={seed}") for seed in range(10)])
        variances[masks] = samples.var(0, ddof=1).mean()
    print(variances)
    assert variances["independent"] > 4 * variances["stratified"]
    bias = np.square(
        samples.mean(0) - probs("method.masks=independent", "num_estimators=400")
    ).mean()
    assert bias < 2 * (variances["stratified"] / 10 + variances["independent"] / 40)


def test_alpha_dropout_gives_the_values_of_torchs():
    torch.manual_seed(0)
    x = torch.full((1, 50_000), 0.7)
    with DropoutSampler(1, [1], stratified=False):
        found = F.alpha_dropout(x, 0.2)
    expected = F.alpha_dropout(x, 0.2, training=True)
    torch.testing.assert_close(found.unique(), expected.unique())
    assert float(found.mean()) == pytest.approx(float(expected.mean()), abs=0.02)


def test_a_network_with_only_alpha_dropout_is_sampled():
    found = run("run", *DIGITS, "model=custom", "model._target_=own_models.with_selu")
    assert found["results"]["test"]["mutual_information"] > 1e-4


def test_what_comes_before_dropout_runs_once_in_a_network_that_cannot_be_traced():
    network = plugins.Plain(3, 4).eval()
    network.fc = nn.Sequential(nn.Dropout(0.5), network.fc).eval()
    method = McDropout(num_estimators=5)
    method.setup(network, {}, make_task())
    with mock.patch.object(
        nn.Conv2d, "forward", autospec=True, side_effect=nn.Conv2d.forward
    ) as conv:
        found = list(method.draws(torch.randn(2, 3, 28, 28)))
    assert (len(found), conv.call_count) == (5, 1)
    assert not torch.equal(found[0], found[1])
