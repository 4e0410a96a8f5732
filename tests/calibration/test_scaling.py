"""Temperature and vector scaling."""

import pytest
import torch
import torch.nn.functional as F
from commands import ROADS, run, saved
from generated import calibrated_case
from scipy.optimize import minimize_scalar

from uqrun.calibration.scaling import Temperature, Vector
from uqrun.core.prediction import at_label
from uqrun.evaluation import held_out


@pytest.mark.parametrize("sharpness", [0.2, 1, 6])
def test_temperature_matches_a_scalar_optimiser(sharpness):
    log_probs, labels = calibrated_case((20_000,), sharpness=sharpness)
    best = minimize_scalar(
        lambda t: float(F.cross_entropy(log_probs.double() / t, labels)), bounds=(0.01, 50)
    )
    scaling = Temperature()
    scaling.fit(log_probs, labels)
    assert scaling.describe()["temperature"] == pytest.approx(best.x, rel=1e-3)


def test_vector_scaling_undoes_a_bias():
    log_probs, labels = calibrated_case((20_000,))
    skewed, scaling = (2 * log_probs + torch.arange(5)).log_softmax(1), Vector()
    scaling.fit(skewed, labels)
    assert (scaling(skewed).exp() - log_probs.exp()).abs().mean() < 0.01


@pytest.mark.parametrize("kind", [Temperature, Vector])
@pytest.mark.parametrize("pick", [torch.argmax, torch.argmin])
def test_a_fit_stays_finite_and_never_worsens_the_nll(kind, pick):
    log_probs, _ = calibrated_case((30,))
    labels, scaling = pick(log_probs, 1), kind()
    scaling.fit(log_probs, labels)
    assert scaling.parameters.abs().max() < 6
    assert F.nll_loss(scaling(log_probs), labels) <= F.nll_loss(log_probs, labels)


@pytest.mark.parametrize("calibration", ["temperature", "vector"])
def test_calibration_is_applied_to_segmentation(store, calibration):
    plain = run("plain", store, *ROADS)
    metrics = run("run", store, *ROADS, f"calibration={calibration}", "save_predictions=true")
    assert metrics["uncalibrated"] == plain["results"]
    assert metrics["validation"]["nll"] < metrics["validation"]["uncalibrated_nll"]
    assert metrics["results"]["test"]["nll"] != plain["results"]["test"]["nll"]
    arrays = saved("run")
    nll = (
        -at_label(torch.tensor(arrays["probs"]), torch.tensor(arrays["labels"]).long()).log().mean()
    )
    assert metrics["results"]["test"]["nll"] == pytest.approx(float(nll), abs=1e-5)


def test_a_fit_that_does_not_help_on_all_of_val_is_undone(store, monkeypatch):
    monkeypatch.setattr(held_out, "SAMPLED_LOG_PROBS", 600)
    monkeypatch.setattr(
        Temperature, "fit", lambda self, *_: setattr(self, "parameters", torch.full((1, 1), 8.0))
    )
    assert run("run", store, *ROADS, "calibration=temperature")["calibration"] == {"temperature": 1}
