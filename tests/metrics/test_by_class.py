"""Each class's metrics, boundaries, and the intervals of proportions."""

from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from commands import run
from generated import calibrated_case, patterns, save
from parts import make_task
from scipy import ndimage, stats
from sklearn import metrics

import uqrun
from uqrun.core.counting import add_at
from uqrun.core.geometry import near_boundaries
from uqrun.losses.logits import CrossEntropy
from uqrun.metrics.base import SetInfo, per_block
from uqrun.metrics.proportions import proportion_intervals
from uqrun.metrics.resampling import assign_blocks


@pytest.mark.parametrize("shape", [(3000,), (40, 9, 11)])
def test_each_class_has_scikit_learns_figures(shape):
    log_probs, labels = calibrated_case(shape, sharpness=1.5)
    labels.view(-1)[::9] = -1
    found = uqrun.score([(log_probs, labels)])
    probs, truth = reference.rows(log_probs.exp().numpy(), labels.numpy())
    probs, truth = probs[truth >= 0], truth[truth >= 0]
    predicted = probs.argmax(1)
    eces = []
    for label, values in enumerate(found["per_class"].values()):
        own, is_it = probs[:, label], truth == label
        bins = np.minimum((own * 15).astype(int), 14)
        eces.append(np.abs(np.bincount(bins, own - is_it)).sum() / len(truth))
        expected = {
            "precision": metrics.precision_score(is_it, predicted == label),
            "f1": metrics.f1_score(is_it, predicted == label),
            "auroc": metrics.roc_auc_score(is_it, own),
            "aupr": metrics.average_precision_score(is_it, own),
            "ece": eces[-1],
        }
        for name, value in expected.items():
            assert values[name] == pytest.approx(value, abs=1e-3 if "au" in name else 1e-6)
            low, high = found["intervals"]["per_class"][str(label)][name]
            assert low < high and (name == "ece" or low < value < high)
    assert found["f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert found["classwise_ece"] == pytest.approx(np.mean(eces), abs=1e-6)
    errors = metrics.roc_auc_score(predicted != truth, -probs.max(1))
    assert found["error_auroc"] == pytest.approx(errors, abs=2e-4)


def test_past_200_classes_nothing_is_ranked_by_class():
    found = uqrun.score([(torch.randn(402, 201), torch.arange(402) % 201)])
    assert {values["auroc"] for values in found["per_class"].values()} == {None}
    assert found["per_class"]["7"]["ece"] > 0


def test_a_class_that_is_never_predicted_stands_out(capsys):
    for number, image in enumerate(patterns(250, seed=0, classes=1)[0]):
        save(Path("data", "defect" if number < 5 else "good", f"{number}.png"), image)
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "figures=false"]
    test = run("run", *command, "trainer.epochs=5")["results"]["test"]
    assert test["accuracy"] > 0.95
    assert test["never_predicted"] == ["defect"]
    screen = capsys.readouterr().out
    assert "never predicts defect" in screen
    assert ["defect", "1", "0.00"] in [line.split()[:3] for line in screen.splitlines()]
    assert "mIoU" not in screen


def test_balanced_weights_are_scikit_learns():
    from sklearn.utils import compute_class_weight

    loss = CrossEntropy("balanced")
    loss.set_class_weights(torch.tensor([90.0, 0, 8, 2]))
    labels = np.repeat([0, 2, 3], [90, 8, 2])
    expected = compute_class_weight("balanced", classes=np.array([0, 2, 3]), y=labels)
    assert loss.weights.tolist() == pytest.approx(np.insert(expected, 1, 0))


def test_boundaries_are_scipys_and_split_the_errors():
    torch.manual_seed(0)
    labels = torch.randint(-1, 3, (6, 3, 4)).repeat_interleave(9, 1).repeat_interleave(7, 2)
    highest = ndimage.maximum_filter(labels.numpy(), (1, 5, 5), mode="nearest")
    lowest = ndimage.minimum_filter(np.where(labels < 0, 9, labels), (1, 5, 5), mode="nearest")
    near = highest > lowest
    np.testing.assert_array_equal(near_boundaries(labels), near)

    logits = torch.randn(6, 3, 27, 28)
    found = uqrun.score([(logits, labels)])
    for region, mask in ("boundary", near), ("interior", ~near):
        expected = reference.labelled(
            logits.softmax(1).numpy(), np.where(mask, labels, -1), smooth=False
        )
        for name in "accuracy", "ece":
            assert found[region][name] == pytest.approx(expected[name], abs=1e-6)


def interval_of(hits, trials, *, masks):
    """From each unit's counts."""
    units = np.arange(len(hits))
    grouped = not masks and trials.max() > 1
    info = SetInfo(
        task=make_task(segmentation=masks),
        images=int(trials.sum()) if grouped else len(units),
        fingerprint="0" * 16,
        scores=[],
        groups=units.repeat(trials) if grouped else None,
    )
    tables = [per_block(1), per_block(1)]
    for table, counts in zip(tables, (hits, trials)):
        add_at(table.view(-1), (assign_blocks(units),), torch.from_numpy(counts).double())
    return proportion_intervals(*(table.data for table in tables), info)[0]


@pytest.mark.parametrize(("right", "count"), [(10, 10), (19, 20), (0, 30), (99, 100), (700, 900)])
def test_independent_images_get_the_exact_interval(right, count):
    found = interval_of((np.arange(count) < right).astype(int), np.ones(count, int), masks=False)
    assert found == pytest.approx(stats.binomtest(right, count).proportion_ci())


RATES = {
    "alike": lambda random, units: np.full(units, 0.97),
    "a_few_all_wrong": lambda random, units: np.where(random.rand(units) < 0.05, 0, 0.99),
    "skewed": lambda random, units: random.beta(9, 0.5, units),
    "spread": lambda random, units: random.beta(2, 1, units),
}


@pytest.mark.parametrize("units", [20, 150])
@pytest.mark.parametrize(
    ("rates", "size"),
    [*((name, 10) for name in RATES), ("alike", 5000), ("skewed", 5000), ("spread", 5000)],
)
def test_groups_and_masks_are_covered_at_least_92_times_in_100(rates, size, units):
    random = np.random.RandomState(0)
    truth = RATES[rates](random, 10**6).mean()
    covered = []
    for _ in range(400):
        trials = random.randint(size // 2, 2 * size, units)
        hits = random.binomial(trials, RATES[rates](random, units))
        low, high = interval_of(hits, trials, masks=size > 10)
        assert low < high
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize("shape", [(10,), (10, 4, 4)])
def test_no_interval_has_zero_width_where_all_is_right(shape):
    labels = torch.arange(np.prod(shape)).view(shape) % 3
    logits = torch.eye(3)[labels].movedim(-1, 1) * 9
    intervals = uqrun.score([(logits, labels)], class_axis=1)["intervals"]
    recall = intervals["per_class"]["0"]["accuracy"]
    for low, high in intervals["accuracy"], intervals["mean_accuracy"], recall:
        assert low < 0.9 and high == 1
