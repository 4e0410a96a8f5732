"""Networks, and the loading of their weights."""

from dataclasses import replace

import plugins
import pytest
import torch
from commands import DIGITS, run
from networks import smp, timm
from parts import CNN, LeNet, UNet, make_task

from uqrun.models.classifiers import MaxPool2d
from uqrun.models.resnet import ResNet

CUSTOM = [*DIGITS, "model=custom", "model._target_=plugins.Plain"]


@pytest.mark.parametrize("size", [(100, 75), (75, 100), (5, 9)])
def test_any_size_works(size):
    x = torch.randn(2, 2, *size)
    task = replace(make_task(classes=3, size=size), mean=(0, 0), std=(1, 1))
    for network in UNet(2, 3, width=2), smp("fpn", "tu-resnet10t", task):
        assert network.eval()(x).shape == (2, 3, *size)
    for network in CNN(2, 3), LeNet(2, 3), timm("test_vit", task), ResNet(2, 3, 0.1):
        assert network(x).shape == (2, 3)


def test_small_unet_has_the_published_layout():
    shapes = [
        tuple(tensor.shape[:2]) for tensor in UNet(3, 15).state_dict().values() if tensor.ndim == 4
    ]
    down = [32, 32, 64, 64, 128, 128, 256, 256, 256, 256]
    up = [256, 128, 128, 64, 64, 32, 32, 32]
    assert [outputs for outputs, _ in shapes] == [*down, *up, 15]
    assert [inputs for _, inputs in shapes[10:18:2]] == [512, 256, 128, 64]


def test_weights_that_do_not_fit_are_refused(refusal, tmp_path):
    torch.save(LeNet(1, 7).state_dict(), "seven.pth")
    assert (
        "Expected head.6.weight of shape [10, 84], found head.6.weight of shape [7, 84]"
        in refusal(*DIGITS, "weights=seven.pth")
    )
    (tmp_path / "cut.pth").write_bytes((tmp_path / "seven.pth").read_bytes()[:999])
    assert "cut.pth is damaged" in refusal(*DIGITS, "weights=cut.pth")


def test_a_run_can_be_scored_again_in_its_own_folder(store, tmp_path):
    first, again = run("run", store, *DIGITS), run("run", *DIGITS, "weights=run")
    assert again["results"] == first["results"]
    assert len(list(tmp_path.glob("run/.earlier/*/metrics.json"))) == 1


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("softmax", "ends in a softmax"),
        ("log_softmax", "ends in a log_softmax"),
        ("unnamed", "it returns a dict with a, b in it"),
        ("sigmoid", "ends in a sigmoid"),
        (
            "short",
            "outputs of shape [1, 10] for inputs of shape [1, 1, 28, 28], "
            "but the network returns [1, 9]",
        ),
    ],
)
def test_wrong_outputs_are_refused(refusal, ending, message):
    assert message in refusal(*CUSTOM, "method=baseline", f"+model.ending={ending}")


def test_dropout_is_added_after_named_modules(refusal):
    assert "model.dropout_after" in refusal(*CUSTOM)
    assert "Did you mean norm?" in refusal(*CUSTOM, "model.dropout_after=[nrom]")
    torch.save(plugins.Plain(1, 10).state_dict(), "own.pth")
    metrics = run(
        "run", *CUSTOM, "model.dropout_after=[norm]", "model.dropout=0.4", "weights=own.pth"
    )
    assert metrics["results"]["test"]["mutual_information"] > 1e-4


@pytest.mark.parametrize("method", ["mc_dropout", "mcbn", "laplace"])
def test_a_network_that_cannot_be_traced_trains_and_samples(store, method):
    metrics = run(
        "run",
        store,
        *DIGITS,
        "model=custom",
        "model._target_=plugins.Functional",
        f"method={method}",
    )
    assert metrics["results"]["test"]["accuracy"] > 0.3
    assert metrics["results"]["test"]["mutual_information"] > 0


def test_a_runs_weights_are_not_scored_under_settings_that_spoil_them(store, refusal):
    run("dec", store, *DIGITS, "method=dec")
    assert "trained with loss=dec" in refusal(*DIGITS, "loss=cross_entropy", "weights=dec")
    for setting in "dataset.mean=[0.5]", "loss.evidence=relu":
        assert f"trained with {setting.partition('=')[0]}=" in refusal(
            *DIGITS, "method=dec", "weights=dec", setting
        )
    assert run("run", *DIGITS, "method=mc_dropout", "weights=[dec]")["estimators"] == 10


@pytest.mark.parametrize("size", [(24, 24), (13, 12), (2, 7)])
def test_narrow_pooling_is_max_pooling(size):
    x = torch.randn(3, 6, *size)
    assert MaxPool2d()(x).equal(torch.nn.functional.max_pool2d(x, 2))
