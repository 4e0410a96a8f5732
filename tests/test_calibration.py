import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import DIGITS, ROADS, run, saved
from scipy.optimize import minimize_scalar

from uqrun.calibration.conformal import Aps, Threshold, merge
from uqrun.calibration.scaling import Temperature, Vector
from uqrun.evaluation import fitting
from uqrun.prediction import Prediction, at_label

KINDS = {"threshold": Threshold, "aps": Aps, "raps": lambda alpha: Aps(alpha, penalty=0.05)}


def case(shape, seed=0, sharpness=1.0):
    """Labels that follow the probabilities at sharpness 1. Images differ much in how hard they are."""
    torch.manual_seed(seed)
    logits = torch.randn(*shape, 5) * 4 * torch.rand(shape[0], *[1] * len(shape))
    labels = torch.distributions.Categorical(logits=logits).sample()
    return (sharpness * logits).movedim(-1, 1).log_softmax(1), labels


@pytest.mark.parametrize("sharpness", [0.2, 1, 6])
def test_temperature_matches_a_scalar_optimiser(sharpness):
    log_probs, labels = case((20_000,), sharpness=sharpness)
    best = minimize_scalar(lambda t: float(F.cross_entropy(log_probs.double() / t, labels)), bounds=(0.01, 50))
    scaling = Temperature()
    scaling.fit(log_probs, labels)
    assert scaling.describe()["temperature"] == pytest.approx(best.x, rel=1e-3)


def test_vector_scaling_undoes_a_bias():
    log_probs, labels = case((20_000,))
    skewed, scaling = (2 * log_probs + torch.arange(5)).log_softmax(1), Vector()
    scaling.fit(skewed, labels)
    assert (scaling(Prediction(skewed)).log_probs.exp() - log_probs.exp()).abs().mean() < 0.01


@pytest.mark.parametrize("kind", [Temperature, Vector])
@pytest.mark.parametrize("pick", [torch.argmax, torch.argmin])
def test_a_fit_stays_finite_and_never_worsens_the_nll(kind, pick):
    log_probs, _ = case((30,))
    labels, scaling = pick(log_probs, 1), kind()
    scaling.fit(log_probs, labels)
    assert scaling.parameters.abs().max() < 6
    assert F.nll_loss(scaling(Prediction(log_probs)).log_probs, labels) <= F.nll_loss(log_probs, labels)


@pytest.mark.parametrize("calibration", ["temperature", "vector"])
def test_calibration_is_applied_to_segmentation(store, calibration):
    plain = run("plain", store, *ROADS)
    metrics = run("run", store, *ROADS, f"calibration={calibration}", "save_predictions=true")
    assert metrics["uncalibrated"] == plain["results"]
    assert metrics["validation"]["nll"] < metrics["validation"]["uncalibrated_nll"]
    assert metrics["results"]["test"]["nll"] != plain["results"]["test"]["nll"]
    arrays = saved("run")
    nll = -at_label(torch.tensor(arrays["probs"]), torch.tensor(arrays["labels"]).long()).log().mean()
    assert metrics["results"]["test"]["nll"] == pytest.approx(float(nll), abs=1e-5)


def test_a_fit_that_does_not_help_on_all_of_val_is_undone(store, monkeypatch):
    monkeypatch.setattr(fitting, "FITTED_VALUES", 600)
    monkeypatch.setattr(Temperature, "fit", lambda self, *_: setattr(self, "parameters", torch.full((1, 1), 8.0)))
    assert run("run", store, *ROADS, "calibration=temperature")["calibration"] == {"temperature": 1}


@pytest.mark.parametrize(("count", "alpha"), [(8, 0.1), (9, 0.1), (19, 0.05), (99, 0.3), (100_000, 0.1)])
def test_the_threshold_has_the_exact_finite_sample_rank(count, alpha):
    log_probs, labels = case((count,))
    conformal = Threshold(alpha)
    conformal.fit(merge(conformal.observe(*part) for part in zip(log_probs.split(999), labels.split(999))))
    rank = math.ceil(round((count + 1) * (1 - alpha), 6))
    assert conformal.threshold == [*sorted((-at_label(log_probs, labels)).tolist()), math.inf][rank - 1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("count", "pixels", "resplits"), [(9, (), 800), (24, (), 500), (5000, (), 20), (24, (3, 4), 200)]
)
def test_coverage_over_many_resplits(kind, count, pixels, resplits):
    log_probs, labels = case((count + 2000, *pixels), sharpness=2)
    conformal, coverages = KINDS[kind](0.1), []
    for _ in range(resplits):
        order = torch.randperm(len(labels))
        calib, test = order[:count], order[count : count + 500]
        conformal.fit(conformal.observe(log_probs[calib], labels[calib]))
        coverages.append(float(at_label(conformal.sets(log_probs[test]), labels[test]).float().mean()))
    error = 3 * np.std(coverages) / resplits**0.5 + 0.004
    assert 0.9 - error <= np.mean(coverages) <= 0.9 + 1 / (count + 1) + error


def test_each_image_weighs_the_same_however_many_pixels_are_labelled():
    log_probs, labels = case((40, 6, 6))
    labels[::2, 1:] = -1
    labels[0] = -1
    conformal = Threshold(0.2)
    conformal.fit(conformal.observe(log_probs, labels))

    def bound(threshold):
        missed = (-at_label(log_probs, labels) > threshold) & (labels >= 0)
        return float(((missed.sum((1, 2)) / (labels >= 0).sum((1, 2)))[1:].sum() + 1) / 40)

    assert bound(conformal.threshold) <= 0.2 < bound(conformal.threshold * 0.999)


@pytest.mark.parametrize("overrides", [[*ROADS, "dataset.images=120"], DIGITS])
def test_conformal_results_match_the_saved_sets(overrides):
    found = run("run", *overrides, "conformal=aps", "conformal.alpha=0.3", "save_predictions=true")
    arrays = saved("run")
    labels, sizes = arrays["labels"], arrays["sets"].sum(1)
    covered = np.take_along_axis(arrays["sets"], labels[:, None].astype(int), 1)[:, 0]
    worst = min(covered[labels == label].mean() for label in np.unique(labels))
    expected = [covered.mean(), sizes.mean(), (sizes == 0).mean(), worst]
    assert list(found["results"]["test"]["conformal"].values()) == pytest.approx(expected)
    assert 0.5 < covered.mean() < 0.95
