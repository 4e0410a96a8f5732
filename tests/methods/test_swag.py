from pathlib import Path

import torch
from commands import DIGITS, ROADS, run
from safetensors.torch import load_file
from torch import nn

from uqrun.methods.swag import Gaussian


def test_swag_moments_match_its_snapshots():
    torch.manual_seed(0)
    snapshots = 100 + torch.randn(7, 3).cumsum(0)
    gaussian = Gaussian(iter(snapshots), rank=4)
    torch.testing.assert_close(gaussian.mean, snapshots.mean(0))
    torch.testing.assert_close(gaussian.variance, snapshots.var(0, correction=0))
    deviations = torch.stack(
        [snapshots[index] - snapshots[: index + 1].mean(0) for index in range(3, 7)]
    )
    covariance = (snapshots.var(0, correction=0).diag() + deviations.T @ deviations / 3) / 2
    samples = torch.stack([gaussian.sample() for _ in range(20_000)])
    torch.testing.assert_close(
        samples.T.cov(), covariance, atol=0.04 * float(covariance.max()), rtol=0
    )


def test_swag_draws_come_from_the_stored_snapshots(tmp_path):
    metrics = run(
        "run",
        *DIGITS,
        "method=swag",
        "method.epochs=3",
        "method.refresh_batches=1",
        "num_estimators=60",
    )
    files = sorted(
        (tmp_path / "outputs/checkpoints" / metrics["checkpoints"][1]["key"]).glob("epoch_*")
    )
    snapshots = torch.stack([load_file(file)["head.6.bias"] for file in files])
    fitted = load_file("run/fitted.safetensors")
    drawn = torch.stack([fitted[f"method.{number}.head.6.bias"] for number in range(60)])
    assert len(files) == 3
    assert ((drawn.mean(0) - snapshots.mean(0)).abs() < 4 * drawn.std(0) / 60**0.5).all()
    assert 0.5 < (drawn.std(0) / snapshots.std(0, correction=0)).mean() < 1.5
    assert not torch.equal(
        fitted["method.0.features.1.running_mean"], fitted["method.1.features.1.running_mean"]
    )


def test_swag_decays_its_weights_as_its_authors_do():
    command = [
        *ROADS[:2],
        "figures=false",
        "model=custom",
        "model._target_=plugins.WithoutGradient",
    ]
    run("run", *command, "method=swag", "method.epochs=2", "method.lr=0.5", "trainer.epochs=0")
    expected = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([expected], lr=0.5, momentum=0.9, weight_decay=1e-4)
    for _ in range(3):
        expected.grad = torch.zeros(1)
        optimizer.step()
    (snapshot,) = Path("outputs").rglob("epoch_1.safetensors")
    torch.testing.assert_close(load_file(snapshot)["spare"], expected.data, atol=1e-7, rtol=0)
