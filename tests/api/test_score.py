"""`uqrun.score`."""

import numpy as np
import pytest
import reference
import torch
from commands import ROADS, run, saved
from generated import calibrated_case

import uqrun
from uqrun.errors import Refusal


@pytest.mark.parametrize("shape", [(900,), (70, 6, 8)])
def test_it_gives_the_references_figures_however_it_is_batched(shape):
    log_probs, labels = calibrated_case(shape)
    labels[::7] = -1
    batches = zip((log_probs + 3).split(11), labels.split(11))
    found = uqrun.score(batches)
    reference.assert_close(found, reference.labelled(log_probs.exp().numpy(), labels.numpy()))
    assert found["images"] == shape[0]
    assert found["intervals"]["nll"][0] < found["nll"] < found["intervals"]["nll"][1]
    as_tensorflow = (log_probs.movedim(1, -1).double().numpy(), labels.numpy())
    assert uqrun.score([as_tensorflow])["ece"] == pytest.approx(found["ece"], abs=1e-6)


def test_a_runs_saved_predictions_give_its_results():
    command = [*ROADS, "trainer.epochs=10", "optimizer.lr=0.03", "save_predictions=true"]
    expected = run("run", *command, "method=baseline")["results"]["ood"]
    arrays = saved("run", "ood")
    found = uqrun.score([(np.log(arrays["probs"]), arrays["labels"])])
    for name in "count", "unknown_count", "accuracy", "miou", "nll", "ece", "aurc":
        assert found[name] == pytest.approx(expected[name], abs=1e-4)
    aurocs = [one["detection"]["entropy"]["auroc"] for one in (found, expected)]
    assert aurocs[0] == pytest.approx(aurocs[1], abs=1e-4)


def test_one_logit_stands_for_two_classes():
    logits = torch.tensor([2.0, -1, 0.5])
    labels = torch.tensor([1.0, 0, 0])
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).item()
    for shape in (3,), (3, 1):
        assert uqrun.score([(logits.view(shape), labels)])["nll"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no batch"),
        ([(np.full((2, 4), 0.25), [0, 1])], "holds probabilities"),
        ([(np.full((2, 4), np.nan), [0, 1])], "not finite"),
        ([(np.ones((2, 4)), [0, 4])], "the label 4"),
        ([(np.ones((2, 4)), [0, 1, 2])], r"shape \[2, 4\] beside labels of shape \[3\]"),
        ([(np.ones((2, 4, 4, 4)), np.ones((2, 4, 4)))], "class_axis"),
        ((np.ones((2, 4)), np.ones(2)), r"give \[batch\]"),
    ],
)
def test_mistakes_are_named(batches, message):
    with pytest.raises(Refusal, match=message):
        uqrun.score(batches)
