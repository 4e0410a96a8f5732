import pytest
import torch
from commands import DIGITS, ROADS, run, saved
from parts import make_task
from torch import nn

from uqrun import load
from uqrun.methods.sngp import GaussianProcess, Sngp, SpectralBound


def test_random_features_give_the_gaussian_kernel():
    torch.manual_seed(0)
    head = GaussianProcess(nn.Linear(5, 2), count=8000).eval()
    x = torch.randn(6, 5)
    head(x)
    expected = (-torch.cdist(x, x).square() / (2 * 5)).exp()
    torch.testing.assert_close(head.features @ head.features.T, expected, atol=0.04, rtol=0)


@torch.no_grad()
def test_the_variance_and_the_logits_are_the_papers():
    torch.manual_seed(0)
    method = Sngp(bound=6, features=32)
    hook = method.training_hook()
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4))
    network = hook.convert(network, make_task())
    train, new = 20 * torch.randn(50, 3, 28, 28), 60 * torch.randn(7, 3, 28, 28)
    hook.after_training(network, [(x, None) for x in train.split(20)])
    network(train)
    precision = torch.eye(32) + network[2].features.T @ network[2].features
    logits = network(new)
    variance = (network[2].features @ precision.inverse() @ network[2].features.T).diag()

    method.setup(network, {"factor": torch.tensor(3.0)}, make_task())
    (found,) = method.draws(new)
    torch.testing.assert_close(method.scores()["gp_variance"], variance)
    torch.testing.assert_close(found, logits / (1 + 3 * variance[:, None]).sqrt())


def test_only_a_norm_past_the_bound_is_brought_down_to_it():
    torch.manual_seed(0)
    weight = torch.randn(8, 3, 3, 3)
    weight /= torch.linalg.matrix_norm(weight.flatten(1), ord=2)
    bound = SpectralBound(weight, bound=2)
    assert torch.equal(bound(1.5 * weight), 1.5 * weight)
    torch.testing.assert_close(bound(9 * weight), 2 * weight, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(SpectralBound(9 * weight, bound=2).eval()(9 * weight), 9 * weight)


@pytest.mark.parametrize("task", [DIGITS, ROADS], ids=["classification", "segmentation"])
def test_the_variance_is_a_score(task):
    found = run("run", *task, "method=sngp", "save_predictions=true")
    arrays = saved("run", "ood")
    assert arrays["gp_variance"].shape == arrays["labels"].shape
    assert "gp_variance" in found["results"]["ood"]["detection"]
    head = next(one for one in load("run").network.modules() if isinstance(one, GaussianProcess))
    assert not torch.equal(head.whitening, torch.eye(len(head.whitening)))
