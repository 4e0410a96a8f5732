"""Run folders as released versions wrote them. They are never regenerated.

`schema_1` has generated data. The others were run in their own folder, on the images in `data`.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT, call, read, run, saved

from uqrun.predict import load

STORED = ROOT / "tests/stored"

FOLDERS = sorted(STORED.glob("schema_*"))

each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@pytest.fixture(autouse=True)
def beside_their_data():
    shutil.copytree(STORED / "data", "data")


def overrides_of(folder):
    return read(folder / "status.json")["overrides"]


def images_of(folder):
    if (folder / "test_images").exists():
        return folder / "test_images"
    root = Path(read(folder / "metrics.json")["config"]["dataset"]["root"])
    return [root / name for name in saved(folder)["names"]]


def samples_masks(folder):
    """Then it is repeated only within the sampling error, since release 0.1 drew other masks."""
    return (
        folder.name.startswith("schema_1")
        and read(folder / "metrics.json")["choices"]["method"] == "mc_dropout"
    )


@each_folder
def test_it_predicts_what_it_did(folder):
    found = list(load(folder, "cpu", trust_code=True).predict(images_of(folder)))
    expected = saved(folder)
    tolerance = 0.03 if samples_masks(folder) else 1e-4
    np.testing.assert_allclose([one.probs for one in found], expected["probs"], atol=tolerance)
    for name in expected.keys() - {"names", "probs", "labels", "sets"}:
        scores = [one.scores[name] for one in found]
        np.testing.assert_allclose(scores, expected[name], atol=tolerance)
    if "sets" in expected:
        sets = np.array([one.set for one in found])
        assert sets.mean() == pytest.approx(expected["sets"].mean(), abs=0.1)
        is_randomised = "aps" in read(folder / "metrics.json")["choices"]["conformal"]
        assert (sets == expected["sets"]).mean() > (0.8 if is_randomised else 0.999)


@pytest.mark.parametrize("folder", sorted(STORED.glob("schema_2*")), ids=lambda folder: folder.name)
def test_it_decides_as_it_did(folder):
    stored = read(folder / "metrics.json")["results"]["test"]
    known = saved(folder)["labels"] >= 0
    found = list(load(folder, "cpu").predict(images_of(folder)))
    accepted = np.array([one.accept for one in found])[known]
    flagged = np.array([one.unknown for one in found])[known]
    assert accepted.mean() == pytest.approx(stored["abstention"]["coverage"], abs=0.01)
    assert flagged.mean() == pytest.approx(stored["flagged"]["known"], abs=0.01)


@each_folder
def test_it_alone_gives_its_results(folder):
    stored = read(folder / "metrics.json")["results"]
    found = run("run", f"weights='{folder}'", "trust_code=true")["results"]
    assert list(found) == list(stored)
    tolerance = 0.02 if samples_masks(folder) else 1e-4
    assert found["test"]["nll"] == pytest.approx(stored["test"]["nll"], abs=tolerance)


@pytest.mark.slow
@each_folder
def test_it_is_reported_with_its_intervals_and_plots(folder):
    call("uqrun-report", folder, "--out", "report")
    metrics = read(folder / "metrics.json")
    nll = metrics["results"]["test"]["nll"]
    assert f"{nll:.4f} ±" in Path("report/report.md").read_text("utf-8")
    expected = {"reliability", "training", "examples_test"}
    if metrics["config"]["shifts"]:
        expected |= {"shifts", "rotated"}
    assert expected <= {path.stem for path in Path("report").rglob("*.png")}


@pytest.mark.slow
@each_folder
def test_its_weights_give_its_results(folder):
    stored = read(folder / "metrics.json")
    overrides = overrides_of(folder)
    draws_anew = stored["choices"]["method"] in ("mc_dropout", "laplace")
    tolerance = 0.02 if draws_anew else 1e-3
    if stored["choices"]["method"] == "swag":
        overrides.append("method.weight_decay=0")
    if stored["choices"]["method"] == "ensemble":  # the weights are those of its first member
        overrides.append("method=baseline")
        tolerance = 0.4
    section = "results"
    if stored["choices"]["calibration"] == "vector":  # which release 0.1 fitted with no penalty
        section = "uncalibrated"
    found = run("run", *overrides, f"weights='{folder}'")[section]["test"]
    assert found["nll"] == pytest.approx(stored[section]["test"]["nll"], abs=tolerance)
    assert found["fingerprint"] == stored["results"]["test"]["fingerprint"]


@pytest.mark.slow
@each_folder
def test_it_shares_a_row_with_a_new_run_of_its_recipe(folder):
    overrides = overrides_of(folder)
    if "method=swag" in overrides:
        overrides.append("method.weight_decay=0")
    run("new", *overrides, "seed=1")
    call("uqrun-report", folder, "new", "--out", "report", "--figures", "none")
    with open("report/report.csv", encoding="utf-8") as file:
        rows = {(line["method"], line["seeds"]) for line in csv.DictReader(file)}
    assert rows == {(read(folder / "metrics.json")["choices"]["method"], "2")}
