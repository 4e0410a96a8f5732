"""The losses, by hand and against torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from parts import Evidential, Focal
from torch.distributions import Dirichlet, kl_divergence

from uqrun.core.prediction import entropy, pool
from uqrun.core.task import IGNORE, OOD
from uqrun.losses.evidential import kl_to_flat
from uqrun.losses.logits import CrossEntropy, Dice

LOSSES = [
    CrossEntropy(),
    Focal(gamma=0.5),
    Dice(),
    *(Evidential(risk=risk) for risk in ("log", "digamma", "mse")),
]


def mean(loss, outputs, labels):
    total, weight = loss(outputs, labels)
    return total / weight


def test_ignored_pixels_do_not_dilute_the_loss():
    assert mean(
        CrossEntropy(), torch.zeros(1, 2, 1, 2), torch.tensor([[[0, IGNORE]]])
    ) == pytest.approx(math.log(2))


@pytest.mark.parametrize("loss", LOSSES)
def test_labels_without_a_class_give_no_loss_and_no_gradient(loss):
    torch.manual_seed(0)
    outputs = (30 * torch.randn(2, 3, 4, 4)).requires_grad_()
    total, weight = loss(outputs, torch.tensor([IGNORE, OOD]).view(2, 1, 1).expand(2, 4, 4))
    total.backward()
    assert total == weight == 0
    assert (outputs.grad == 0).all()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_is_the_sum_of_its_parts(loss):
    torch.manual_seed(0)
    outputs, labels = torch.randn(5, 3, 4, 4), torch.randint(-1, 3, (5, 4, 4))
    parts = torch.tensor([loss(*part) for part in zip(outputs.split(2), labels.split(2))]).sum(0)
    torch.testing.assert_close(parts, torch.stack(loss(outputs, labels)))


def test_enet_weights_match_torch():
    torch.manual_seed(0)
    outputs, labels, loss = (
        torch.randn(4, 3, 5, 5),
        torch.randint(-1, 3, (4, 5, 5)),
        CrossEntropy("enet"),
    )
    loss.set_class_weights(torch.tensor([90.0, 10, 0]))
    weights = torch.tensor([1 / math.log(1.92), 1 / math.log(1.12), 1 / math.log(1.02)])
    torch.testing.assert_close(
        mean(loss, outputs, labels), F.cross_entropy(outputs, labels, weights, ignore_index=-1)
    )


def test_focal_and_dice_by_hand():
    outputs, labels = torch.tensor([[[[0.75, 0.5]], [[0.25, 0.5]]]]).log(), torch.tensor([[[0, 1]]])
    assert mean(Focal(), outputs, labels) == pytest.approx(
        -(math.log(0.75) / 16 + math.log(0.5) / 4) / 2
    )
    assert mean(Dice(), outputs, labels) == pytest.approx(1 - (1.5 / 2.25 + 1 / 1.75) / 2)


def test_evidence_is_not_scored_with_a_softmax():
    prediction = pool([torch.tensor([[4.0, 0, 0]])], Evidential(evidence="relu"), inputs=None)
    torch.testing.assert_close(prediction.log_probs.exp(), torch.tensor([[5, 1, 1]]) / 7)
    assert prediction.draws.given_scores["vacuity"] == pytest.approx(3 / 7)


def test_dec_terms_match_torch_distributions():
    torch.manual_seed(0)
    outputs, labels = 1.5 * torch.randn(6, 4).double(), torch.randint(4, (6,))
    dirichlet, target = Dirichlet(outputs.exp() + 1), F.one_hot(labels, 4)
    torch.testing.assert_close(
        kl_to_flat(outputs.exp() + 1), kl_divergence(dirichlet, Dirichlet(torch.ones(4).double()))
    )
    samples = dirichlet.sample((100_000,))
    expected = {
        "log": -(dirichlet.mean * target).sum(1).log(),
        "digamma": -(samples.log() * target).sum(2).mean(0),
        "mse": ((target - dirichlet.mean) ** 2 + dirichlet.variance).sum(1),
    }
    for risk, values in expected.items():
        found = Evidential(risk=risk, kl_weight=0).rows(outputs, labels)
        torch.testing.assert_close(found, values, atol=0.015 if risk == "digamma" else 1e-9, rtol=0)
    information = entropy(dirichlet.mean.log()) + (samples * samples.log()).sum(2).mean(0)
    torch.testing.assert_close(
        Evidential().scores(outputs)["mutual_information"], information.float(), atol=3e-3, rtol=0
    )


def test_the_kl_term_spares_the_true_class_and_is_annealed():
    outputs, labels = torch.tensor([[3.0, 1, 0]]), torch.tensor([0])
    loss = Evidential(kl_weight=2, anneal_epochs=4)
    risk = loss.rows(outputs, labels)
    kl = kl_divergence(Dirichlet(torch.tensor([1, math.e + 1, 2])), Dirichlet(torch.ones(3)))
    for epoch, weight in (1, 0.5), (9, 2):
        loss.epoch.fill_(epoch)
        torch.testing.assert_close(loss.rows(outputs, labels), risk + weight * kl)
