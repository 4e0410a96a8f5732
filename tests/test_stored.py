"""Run folders as released versions wrote them. They are never regenerated."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, call, read, run, saved

from uqrun.predict import load

pytestmark = pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/stored/*")), ids=lambda folder: folder.name)


def test_it_predicts_what_it_did(folder):
    found, expected = list(load(folder, "cpu").predict(folder / "test_images")), saved(folder)
    np.testing.assert_allclose([one.probs for one in found], expected["probs"], atol=1e-4)
    assert (np.array([one.set for one in found]) == expected["sets"]).mean() > 0.999


def test_it_is_reported_with_its_intervals_and_figures(folder):
    call("uqrun-report", folder, "--out", "report")
    assert f"{read(folder / 'metrics.json')['results']['test']['nll']:.4f} ±" in Path("report/report.md").read_text(
        "utf-8"
    )
    assert {"reliability", "training", "examples_test"} <= {path.stem for path in Path("report").rglob("*.png")}


def test_its_weights_load(folder):
    shape = "dataset.images=16", "dataset.size=[16,32]", "model.width=2", "figures=false"
    assert run("run", *shape, f"weights='{folder}'")["results"]["test"]["accuracy"] > 0.3
