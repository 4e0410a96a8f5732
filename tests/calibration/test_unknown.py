"""Flagging what is unknown, with false alarms held to a rate."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import ROADS, call, run, saved
from generated import patterns, save, write_image_folder
from PIL import Image

import uqrun
from uqrun.calibration.outcomes import HeldOutSample
from uqrun.calibration.unknown import unknown_threshold


def sample_of(scores):
    """From [images, pixels]."""
    image = torch.arange(len(scores)).repeat_interleave(scores.shape[1])
    flat = scores.flatten()
    return HeldOutSample(flat, flat > 0, flat, image, image)


@pytest.mark.parametrize("count", [18, 19, 20, 57, 200])
def test_an_image_is_flagged_just_if_its_p_value_is_small(count):
    torch.manual_seed(0)
    calib, new = torch.randn(count).round(decimals=1), torch.randn(2000).round(decimals=1)
    p_values = (1 + (calib >= new[:, None]).sum(1)).double() / (count + 1)
    assert torch.equal(new > unknown_threshold(sample_of(calib[:, None]), 0.05), p_values <= 0.05)


def test_the_share_of_a_new_images_pixels_that_is_flagged_is_held():
    torch.manual_seed(0)

    def images(count):
        return torch.randn(count, 40) + 2 * torch.randn(count, 1)

    new = images(3000)
    shares = [
        (new > unknown_threshold(sample_of(images(30)), 0.1)).float().mean() for _ in range(300)
    ]
    assert 0.05 < np.mean(shares) <= 0.1


def test_what_is_unknown_is_flagged_and_never_accepted():
    write_image_folder(Path("data"), counts=[("train", 90), ("val", 120), ("test", 60)])
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "figures=false"]
    found = run("run", *command, "trainer.epochs=8", "false_alarms=0.1")
    assert found["decisions"]["unknown_score"] == "combined"
    for number, image in enumerate(255 - patterns(10, seed=5)[0]):
        save(Path(f"new/{number}.png"), image)

    def table(*arguments):
        call("uqrun-predict", "run", *arguments, "--out", "out")
        with open("out/predictions.csv", encoding="utf-8") as file:
            return [(line["unknown"], line["decision"]) for line in csv.DictReader(file)]

    assert table("new") == [("true", "abstain")] * 10
    assert {unknown for unknown, _ in table("new", "--false-alarms", "0")} == {"false"}
    flagged = np.mean([unknown == "true" for unknown, _ in table("data/test")])
    assert flagged == pytest.approx(found["results"]["test"]["flagged"]["known"])
    assert flagged < 0.25
    assert np.mean([one.unknown for one in uqrun.load("run").predict("data/test", None, 0.6)]) > 0.3


def test_pixels_are_flagged_by_the_stored_threshold():
    found = run("run", *ROADS, "dataset.images=160", "save_predictions=true", "scores=[]")
    arrays = saved("run", "ood")
    flagged = arrays["entropy"] > found["decisions"]["unknown_above"]
    expected = {"known": flagged[arrays["labels"] >= 0], "unknown": flagged[arrays["labels"] == -2]}
    assert found["results"]["ood"]["flagged"] == pytest.approx(
        {name: values.mean() for name, values in expected.items()}
    )
    save(Path("new/a.png"), np.full((20, 40, 3), 250, np.uint8))
    call("uqrun-predict", "run", "new", "--out", "out")
    maps = np.load("out/a.npz")
    assert not (maps["unknown"] & maps["accept"]).any()
    assert "unknown_share" in Path("out/predictions.csv").read_text()
    assert Image.open("out/a_picture.png").width > 1000


def test_a_built_in_set_holds_classes_out():
    whole = run("whole", *ROADS, "trainer.epochs=0")["results"]["test"]["per_class"]
    found = run("run", *ROADS, "trainer.epochs=0", "dataset.ood_classes=[road,tree]")
    test = found["results"]["test"]
    assert len(found["task"]["colors"]) == 4
    assert test["unknown_count"] == whole["road"]["count"] + whole["tree"]["count"]
    assert {name: one["count"] for name, one in test["per_class"].items()} == {
        name: whole[name]["count"] for name in ("sky", "grass", "building", "car")
    }
