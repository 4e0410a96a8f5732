"""Temperature and vector scaling."""

import pytest
import torch
import torch.nn.functional as F
from commands import ROADS, run, saved
from generated import calibrated_case
from scipy.optimize import minimize_scalar
lazy from probmetrics.calibrators import SMSCalibrator, factory

from uqrun.calibration.scaling import Structured, Temperature, Vector
from uqrun.core.prediction import at_label
from uqrun.evaluation import held_out


@pytest.mark.parametrize("sharpness", [0.2, 1, 6])
def test_temperature_matches_a_scalar_optimiser(sharpness):
    log_probs, labels = calibrated_case((20_000,), sharpness=sharpness)
    best = minimize_scalar(
        lambda t: float(F.cross_entropy(log_probs.double() / t, labels)), bounds=(0.01, 50)
    )
    scaling = Temperature()
    scaling.fit(log_probs, labels, len(labels))
    assert scaling.describe()["temperature"] == pytest.approx(best.x, rel=1e-3)


def test_vector_scaling_undoes_a_bias():
    log_probs, labels = calibrated_case((20_000,))
    skewed, scaling = (2 * log_probs + torch.arange(5)).log_softmax(1), Vector()
    scaling.fit(skewed, labels, len(labels))
    assert (scaling(skewed).exp() - log_probs.exp()).abs().mean() < 0.01


@pytest.mark.parametrize("kind", [Temperature, Vector, Structured])
@pytest.mark.parametrize("pick", [torch.argmax, torch.argmin])
def test_a_fit_stays_finite_and_never_worsens_the_nll(kind, pick):
    log_probs, _ = calibrated_case((30,))
    labels, scaling = pick(log_probs, 1), kind()
    scaling.fit(log_probs, labels, len(labels))
    assert scaling.parameters.abs().max() < 6
    assert F.nll_loss(scaling(log_probs), labels) <= F.nll_loss(log_probs, labels)


@pytest.mark.parametrize("calibration", ["temperature", "vector", "structured"])
def test_calibration_is_applied_to_segmentation(store, calibration):
    plain = run("plain", store, *ROADS)
    metrics = run("run", store, *ROADS, f"calibration={calibration}", "save_predictions=true")
    for name, before in metrics["uncalibrated"].items():
        assert before["nll"] == plain["results"][name]["nll"]
        assert before.get("detection") == plain["results"][name].get("detection")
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


def test_structured_scaling_agrees_with_probmetrics(monkeypatch):
    # Its optimiser is imported with a decorator of TorchScript, which torch no longer has.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    # After its temperature, it also mixes in a little of the uniform distribution.
    plain = factory.get_calibrator("temp-scaling")
    monkeypatch.setattr(factory, "get_calibrator", lambda _: plain)
    log_probs, labels = calibrated_case((1500,))
    skewed = (1.7 * log_probs + 0.3 * log_probs.roll(1, dims=1) + torch.arange(5) / 3).log_softmax(
        1
    )
    theirs = SMSCalibrator().fit(skewed.exp().double().numpy(), labels.numpy())
    expected = theirs.predict_proba(skewed.exp().double().numpy())
    scaling = Structured()
    scaling.fit(skewed, labels, len(labels))
    assert abs(scaling(skewed).exp().numpy() - expected).max() < 0.01
    assert abs(skewed.exp().numpy() - expected).max() > 0.2


def test_past_100_classes_the_matrix_is_diagonal():
    torch.manual_seed(0)
    scaling = Structured()
    scaling.fit(torch.randn(300, 101).log_softmax(1), torch.arange(300) % 101, 300)
    assert len(scaling.describe()["matrix"]) == 101
    assert scaling(torch.randn(2, 101, 3, 3).log_softmax(1)).shape == (2, 101, 3, 3)


@pytest.mark.parametrize("kind", [Vector, Structured])
def test_the_luck_of_a_few_masks_is_not_fitted(kind):
    """Each mask's pixels share a bias, which is not there in new masks on average."""
    torch.manual_seed(0)

    def masks(count):
        logits = 2 * torch.randn(count, 400, 8)
        labels = torch.distributions.Categorical(logits=logits + 1.5 * torch.randn(count, 1, 8))
        return logits.flatten(0, 1).log_softmax(1), labels.sample().flatten()

    val, (log_probs, labels) = masks(8), masks(400)
    nlls = []
    for scaling, images in (Temperature(), 8), (kind(), 8), (kind(), 8 * 400):
        scaling.fit(*val, images)
        nlls.append(float(F.nll_loss(scaling(log_probs), labels)))
    of_temperature, by_images, by_pixels = nlls
    assert by_images - of_temperature < (by_pixels - of_temperature) / 5
