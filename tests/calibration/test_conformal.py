"""Conformal sets."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import DIGITS, ROADS, run, saved
from crepes import ConformalClassifier
from generated import calibrated_case, write_mask_folder
from PIL import Image

import uqrun
from uqrun.calibration.conformal import Aps, Threshold
from uqrun.calibration.true_class_scores import TrueClassScores
from uqrun.core.noise import ImageNoise
from uqrun.core.prediction import at_label
from uqrun.metrics.base import label_weights

KINDS = {"threshold": Threshold, "aps": Aps, "raps": lambda alpha: Aps(alpha, penalty=0.05, free=1)}


def noise(log_probs):
    """That of new images."""
    return ImageNoise(torch.randint(256, (len(log_probs), 8), dtype=torch.uint8), seed=0)


def fit(conformal, log_probs, labels):
    """In several batches."""
    classes = log_probs.shape[1]
    observed = conformal.nothing_observed(classes)
    for part, its_labels in zip(log_probs.split(999), labels.split(999)):
        weights = label_weights(its_labels, 0).unsqueeze(1).expand(-1, classes)
        conformal.observe(observed, part, its_labels, noise(part), weights)
    conformal.fit(observed.by_class(observed.parts()))


@pytest.mark.parametrize(
    ("count", "alpha"), [(8, 0.1), (9, 0.1), (19, 0.05), (99, 0.3), (100_000, 0.1)]
)
def test_the_threshold_has_the_exact_finite_sample_rank(count, alpha):
    log_probs, labels = calibrated_case((count,))
    conformal = Threshold(alpha)
    fit(conformal, log_probs, labels)
    rank = math.ceil(round((count + 1) * (1 - alpha), 6))
    assert (
        conformal.threshold
        == [*sorted((-at_label(log_probs, labels)).tolist()), math.inf][rank - 1]
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("count", "pixels", "resplits"),
    [(9, (), 800), (24, (), 500), (5000, (), 20), (24, (3, 4), 200)],
)
def test_coverage_over_many_resplits(kind, count, pixels, resplits):
    log_probs, labels = calibrated_case((count + 2000, *pixels), sharpness=2)
    conformal, coverages = KINDS[kind](0.1), []
    for _ in range(resplits):
        order = torch.randperm(len(labels))
        calib, test = order[:count], order[count : count + 500]
        fit(conformal, log_probs[calib], labels[calib])
        sets = conformal.sets(log_probs[test], noise(test))
        coverages.append(float(at_label(sets, labels[test]).float().mean()))
    error = 3 * np.std(coverages) / resplits**0.5 + 0.004
    assert 0.9 - error <= np.mean(coverages) <= 0.9 + 1 / (count + 1) + error


def test_a_pixels_score_is_rounded_up_and_only_a_little():
    usual = torch.logspace(-9, 9, 200)
    nan_of_cuda = torch.tensor([0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    scores = torch.cat([usual, torch.tensor([0, 1e-20, 1e20, math.inf]), nan_of_cuda])[None]
    observed = TrueClassScores(classes=2)
    observed.add(scores, torch.ones_like(scores).long(), torch.ones_like(scores).double())
    absent, found = observed.by_class(observed.parts())
    assert not len(absent.scores)
    assert found.weights.tolist() == [2, *[1] * 200, 3]
    assert found.scores[[0, -1]].tolist() == [2**-32, math.inf]
    assert (usual <= found.scores[1:-1]).all()
    assert (found.scores[1:-1] < usual * 1.0005).all()


def test_each_image_weighs_the_same_however_many_pixels_are_labelled():
    log_probs, labels = calibrated_case((40, 6, 6))
    labels[::2, 1:] = -1
    labels[0] = -1
    conformal = Threshold(0.2)
    fit(conformal, log_probs, labels)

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


def test_each_class_gets_the_sets_of_crepes():
    log_probs, labels = calibrated_case((700,))
    labels = torch.where(labels == 4, 3, labels)
    labels[:5] = 4  # too few
    new, _ = calibrated_case((500,), seed=1)
    conformal = Threshold(0.1, per_class=True)
    fit(conformal, log_probs, labels)

    theirs = ConformalClassifier().fit(-at_label(log_probs, labels).numpy(), bins=labels.numpy())
    p_values = [
        theirs.predict_p(-new.numpy(), bins=np.full(500, label), smoothing=False)[:, label]
        for label in range(5)
    ]
    np.testing.assert_array_equal(conformal.sets(new, None), np.transpose(p_values) > 0.1 + 1e-9)
    assert conformal.threshold.isinf().tolist() == [False] * 4 + [True]


def test_per_class_sets_cover_a_class_of_two_in_a_hundred():
    def draw(count):
        labels = (torch.rand(count) < 0.02).long()
        log_odds = 1.5 * torch.randn(count) + 2 * labels - 5
        return torch.stack([torch.zeros(count), log_odds], dim=1).log_softmax(1), labels

    torch.manual_seed(0)
    new, truth = draw(100_000)
    covered = {False: [], True: []}
    for per_class in [False, True] * 150:
        conformal = Threshold(0.1, per_class)
        fit(conformal, *draw(2000))
        covered[per_class].append(conformal.sets(new[truth == 1], None)[:, 1].float().mean())
    assert np.mean(covered[False]) < 0.1
    assert 0.895 < np.mean(covered[True]) < 0.93


@pytest.mark.gpu
@pytest.mark.parametrize(
    "sizing", ["dataset.size=[12,16]", pytest.param("dataset.tile=[8,8]", marks=pytest.mark.slow)]
)
def test_per_class_sets_of_masks_control_each_classs_missed_pixels(sizing):
    write_mask_folder(Path("data"), [("train", 12), ("val", 40), ("test", 2)])
    command = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=3", *ROADS[2:], sizing]
    sets = ["conformal=threshold", "conformal.alpha=0.3", "conformal.per_class=true"]
    found = run("run", *command, *sets, "trainer.precision=fp32")
    assert "coverage" in found["results"]["test"]["per_class"]["0"]
    lines = [line.split(",") for line in Path("run/splits.csv").read_text().splitlines()]
    files = [f"data/{name}" for name, split, _ in lines if split == "calib"]
    missed = [[], [], []]
    for one in uqrun.load("run").predict(files):
        mask = np.asarray(Image.open(str(one.path).replace("images", "masks")))
        for label in np.unique(mask):
            missed[label].append(1 - one.set[label][mask == label].mean())
    for shares in missed:
        assert 0.2 < (sum(shares) + 1) / (len(shares) + 1) <= 0.3 + 1e-6
