"""The metrics, against an exact reference."""

import numpy as np
import pytest
import reference
import torch
from commands import DIGITS, ROADS, run, saved
from parts import make_task, prediction_of

from uqrun.core.task import IGNORE, OOD
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.metrics.base import SetInfo
from uqrun.runtime.device import Runtime
from uqrun.scores.entropy import Entropy
from uqrun.scores.given import Given
from uqrun.scores.max_prob import MaxProb


def count(log_probs, labels, batch=1000, score=None, fingerprint="0" * 16, entropy_threshold=None):
    """The metrics of some predictions, with `score` as their energy."""
    labels = torch.as_tensor(labels)
    info = SetInfo(
        task=make_task(segmentation=labels.ndim > 1, classes=log_probs.shape[1]),
        images=len(labels),
        fingerprint=fingerprint,
        scores=[MaxProb(), Entropy(), *([] if score is None else [Given("energy")])],
        has_unknown_labels=bool((labels == OOD).any()),
        entropy_on_val=entropy_threshold,
    )
    metrics = SetMetrics("test", info, Runtime(torch.device("cpu")))
    for start in range(0, len(labels), batch):
        part = slice(start, start + batch)
        prediction = prediction_of(log_probs[part])
        prediction.scores = {"max_prob": MaxProb()(prediction), "entropy": prediction.entropy}
        if score is not None:
            prediction.scores["energy"] = torch.as_tensor(score, dtype=torch.float32)[part]
        metrics.update(Batch(start, images=labels[part], labels=labels[part]), prediction)
    metrics.finish()
    return metrics


def measure(*arguments, **options):
    return count(*arguments, **options).values


def detect(known, unknown, batch=1000):
    score = torch.cat([torch.as_tensor(known), torch.as_tensor(unknown)])
    labels = [0] * len(known) + [OOD] * len(unknown)
    values = measure(torch.zeros(len(score), 2).log_softmax(1), labels, batch, score)
    return {name: values[f"detection.energy.{name}"] for name in ("auroc", "aupr", "fpr95")}


def random_case(seed, shape, classes, sharpness):
    torch.manual_seed(seed)
    labels = torch.randint(classes, shape)
    logits = torch.randn(shape[0], classes, *shape[1:])
    logits += 2.5 * torch.nn.functional.one_hot(labels, classes).movedim(-1, 1)
    odd = torch.rand(shape)
    return (sharpness * logits).log_softmax(1), labels.masked_fill(odd < 0.1, IGNORE).masked_fill(
        odd > 0.8, OOD
    )


def test_scores_are_never_taken_for_logits():
    assert detect([0.9678], [1.2, 1.7], batch=1)["auroc"] == 1


def test_confidence_one_is_in_the_last_bin():
    log_probs = torch.tensor([[0.95, 0.05], [1.0, 1e-30]]).log()
    assert measure(log_probs, [0, 1])["ece"] == pytest.approx(0.475)


def test_an_absent_class_is_left_out_of_miou():
    assert measure((5 * torch.eye(3)[[0, 1, 0, 1]]).log_softmax(1), [0, 1, 0, 0])[
        "miou"
    ] == pytest.approx(7 / 12)


def test_unknown_is_the_positive_class():
    assert detect(list(range(1, 21)), [10.5] * 2 + [30] * 18)["fpr95"] == 0.5
    assert detect([1, 2, 4], [3])["aupr"] == 0.5


@pytest.mark.parametrize("batch", [1, 2])
def test_detection_pools_pixels_over_images(batch):
    log_probs = torch.zeros(2, 2, 1, 2).log_softmax(1)
    values = measure(log_probs, [[[0, OOD]]] * 2, batch, [[[0.1, 0.2]], [[0.8, 0.9]]])
    assert values["detection.energy.auroc"] == 0.75


def test_void_pixels_change_nothing():
    log_probs, labels = random_case(0, (6, 16, 16), 4, 1)
    padded = (
        torch.cat([log_probs, log_probs.flip(1)], 3),
        torch.cat([labels, torch.full_like(labels, IGNORE)], 2),
    )
    assert measure(*padded, entropy_threshold=0.7) == pytest.approx(
        measure(log_probs, labels, entropy_threshold=0.7), nan_ok=True
    )


def test_the_state_does_not_grow_and_every_pixel_counts():
    few, many = (
        count(torch.zeros(n, 2, 8, 8).log_softmax(1), torch.zeros(n, 8, 8).long())
        for n in (10, 1000)
    )
    assert [sums.shape for family in few._accumulators for sums in family.buffers()] == [
        sums.shape for family in many._accumulators for sums in family.buffers()
    ]
    assert many.known_count == 64_000


def test_ties_count_by_their_expectation():
    log_probs, right = torch.tensor([[0.8, 0.2]] * 4).log(), np.array([1, 1, 1, 0])
    orders = [np.cumsum(1 - np.roll(right, shift)) for shift in range(4)]
    values = measure(log_probs, 1 - right)
    assert values["aurc"] == pytest.approx(np.mean([errors / np.arange(1, 5) for errors in orders]))
    assert values["augrc"] == pytest.approx(np.mean(orders) / 4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sharpness", [0.05, 1, 8])
@pytest.mark.parametrize(("shape", "classes"), [((20_000,), 10), ((37, 21, 35), 3)])
def test_streaming_metrics_match_the_reference(seed, sharpness, shape, classes):
    log_probs, labels = random_case(seed, shape, classes, sharpness)
    values = measure(log_probs, labels, batch=shape[0] // (3 + 4 * seed))
    probs = log_probs.double().exp().numpy()
    reference.assert_close(values, reference.labelled(probs, labels.numpy(), smooth=not seed))
    assert values == pytest.approx(
        measure(log_probs, labels, batch=shape[0]), abs=1e-7, nan_ok=True
    )
    scores = {
        "max_prob": np.sort(probs, 1)[:, :-1].sum(1),
        "entropy": -(probs * log_probs.numpy()).sum(1),
    }
    for name, score in scores.items():
        expected = reference.detection(score[labels >= 0], score[labels == OOD])
        reference.assert_close(
            {key: values[f"detection.{name}.{key}"] for key in expected}, expected
        )


@pytest.mark.parametrize("scale", [1e-2, 1, 1e4])
def test_unbounded_scores_keep_their_order(scale):
    random = np.random.RandomState(0)
    known, unknown = scale * random.normal(0, 1, 20_000), scale * random.normal(1, 1, 20_000)
    assert detect(known, unknown, 5000)["auroc"] == pytest.approx(
        reference.detection(known, unknown)["auroc"], abs=2e-4
    )


def test_pavpu_counts_the_patches_at_the_edges():
    log_probs, labels = random_case(1, (9, 40, 19), 12, 1)
    log_probs = (
        log_probs * torch.rand(9, 1, 1, 1) + torch.randn_like(log_probs) * torch.rand(9, 1, 1, 1)
    ).log_softmax(1)
    expected = reference.pavpu(log_probs.exp().numpy(), labels.numpy(), 2.0)
    assert 0 < expected < 1
    assert measure(log_probs, labels, 4, entropy_threshold=2.0)["pavpu"] == pytest.approx(expected)


def test_an_extremely_wrong_image_has_a_finite_nll():
    assert measure(torch.tensor([[0.0, -900.0]]), [1])["nll"] == pytest.approx(900)


@pytest.mark.parametrize(
    "overrides", [[*ROADS, "dataset.images=120"], [*DIGITS, "trainer.epochs=1"]]
)
def test_a_run_reports_what_its_saved_predictions_give(overrides):
    metrics = run("run", *overrides, "save_predictions=true", "trainer.eval_batch_size=7")
    test, ood = saved("run"), saved("run", "ood")
    assert test["probs"].dtype == np.float32
    assert len(set(test["names"])) == metrics["results"]["test"]["images"]
    reference.assert_close(
        metrics["results"]["test"], reference.labelled(test["probs"], test["labels"])
    )
    knowns = ood if (ood["labels"] >= 0).any() else test
    for score, found in metrics["results"]["ood"]["detection"].items():
        expected = reference.detection(
            knowns[score][knowns["labels"] >= 0], ood[score][ood["labels"] == OOD]
        )
        # Among a hundred images, one tie in a bin moves these by more than among pixels.
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-3)
    for name, result in metrics["results"].items():
        assert all(
            f"{name}.{key}" in metrics["undefined"]
            for key, value in result.items()
            if value is None
        )


def simulate(images, seed):
    """Sorted by class, with pixels that share most of their image's luck."""
    torch.manual_seed(seed)
    labels = (torch.arange(images) * 3 // images).view(-1, 1, 1).repeat(1, 4, 4)
    strength = torch.tensor([1.0, 2.0, 3.0])[labels].unsqueeze(1)
    logits = strength * torch.nn.functional.one_hot(labels).movedim(-1, 1)
    logits = logits + torch.randn(images, 3, 1, 1) + 0.3 * torch.randn_like(logits)
    unknown = (torch.rand(images, 1, 1) < 0.3).expand_as(labels)
    score = torch.randn(images, 1, 1) + 0.3 * torch.randn(labels.shape) + unknown
    return logits.log_softmax(1), labels.masked_fill(unknown, OOD), 50_000, score


@pytest.mark.slow
def test_intervals_cover_a_known_truth():
    truth, trials = measure(*simulate(300_000, 0)), 300
    names = [
        "accuracy",
        "mean_accuracy",
        "miou",
        "nll",
        "brier",
        "entropy",
        "aurc",
        "augrc",
        "risk_at_80_coverage",
    ]
    names += [f"detection.energy.{name}" for name in ("auroc", "aupr", "fpr95")]
    covered = dict.fromkeys(names, 0)
    for seed in range(1, trials + 1):
        counted = count(*simulate(600, seed), fingerprint=f"{seed:08x}")
        resampled = counted.replicates
        for name in names:
            low, high = np.percentile(resampled[name], [2.5, 97.5])
            covered[name] += (low <= truth[name] <= high) / trials
    print(covered)
    assert all(0.90 <= share <= 0.99 for share in covered.values()), covered
