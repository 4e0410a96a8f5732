"""`model=probe`."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from commands import QUICK, call, options, run, saved
from generated import write_image_folder, write_mask_folder

import uqrun
from uqrun.models.dropout import QuickDropout
from uqrun.models.probe import Features

PROBE = ["model=probe", "model.name=test_vit", "model.pretrained=false", "model.min_size=48"]
PROBE += ["dataset.root=data", "figures=false", "cache_dir=cache", "save_predictions=true"]
TASKS = {
    "classification": ["dataset=image_folder", *PROBE],
    "segmentation": ["dataset=mask_folder", "dataset.classes=3", *PROBE],
}


def write(task):
    (write_mask_folder if task == "segmentation" else write_image_folder)(Path("data"))


def counting_images():
    return mock.patch.object(Features, "forward", autospec=True, side_effect=Features.forward)


def images_in(calls):
    """But for the single images with which a network is tried."""
    return sum(len(call.args[1]) for call in calls.call_args_list if len(call.args[1]) > 2)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_every_method_works_and_its_folder_is_all_that_it_needs(task):
    write(task)
    for method in options("method"):
        sampling = [f"method={method}", *QUICK.get(method, []), "num_estimators=2"]
        found = run("run", *TASKS[task], *sampling, "trainer.epochs=2", "trainer.precision=fp32")
        assert found["features"] == "the output of backbone"
        images = "data/test/images" if task == "segmentation" else "data/test"
        predicted = list(uqrun.load("run").predict(images))
        np.testing.assert_allclose(
            [one.probs for one in predicted], saved("run")["probs"], atol=1e-4
        )


@pytest.mark.parametrize("task", TASKS)
def test_the_backbone_runs_once_for_all_epochs_members_and_seeds(task):
    write(task)
    command = [*TASKS[task], "trainer.epochs=4", "dataset.flip=true", "dataset.held_out=0.5"]
    with counting_images() as calls:
        found = run("run", *command, "method=ensemble", "num_estimators=3")
    splits = [line.split(",")[1] for line in Path("run/splits.csv").read_text().splitlines()[1:]]
    assert images_in(calls) == len(splits)
    assert found["results"]["test"]["mutual_information"] > 0
    assert (
        Path("run/fitted.safetensors").stat().st_size
        < Path("run/weights.safetensors").stat().st_size
    )

    with counting_images() as calls:
        run("run", *command, "seed=1")
    assert images_in(calls) == splits.count("calib") + splits.count("test")


def test_its_defaults_learn_and_damaged_features_are_computed_again(capsys):
    write("classification")
    first = run("first", *TASKS["classification"])
    assert first["results"]["test"]["accuracy"] > 0.7
    call("uqrun-cache", "--cache-dir", "cache")
    assert "features of a frozen backbone" in capsys.readouterr().out

    (about,) = (one for one in Path("cache").glob("*/about.txt") if "backbone" in one.read_text())
    features = about.with_name("images")
    features.write_bytes(bytes(features.stat().st_size))
    assert run("again", *TASKS["classification"], "retrain=true")["results"] == first["results"]


def test_it_takes_tiles_and_a_convolutional_backbone():
    write("segmentation")
    command = [*TASKS["segmentation"], "model.name=test_resnet", "dataset.tile=[8,8]"]
    assert run("run", *command, "trainer.epochs=2")["results"]["test"]["count"] == 4 * 12 * 16


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_its_dropout_drops_each_unit_alone_and_at_the_rate(rate):
    torch.manual_seed(0)
    x = torch.ones(1001, 999)
    outputs = QuickDropout(rate)(x)
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = (outputs == 0).flatten()[:-3].view(-1, 4).double()  # four share a random number
    deviation = (rate * (1 - rate) / len(dropped)) ** 0.5
    np.testing.assert_allclose(dropped.mean(dim=0), rate, atol=4 * deviation)
    np.testing.assert_allclose(dropped.T.corrcoef(), np.eye(4), atol=0.01)
    assert QuickDropout(rate).eval()(x).equal(x)
