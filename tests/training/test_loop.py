"""The training loop."""

import json
from pathlib import Path

import pytest
import torch
from commands import DIGITS, ROADS, read, run
from omegaconf import OmegaConf
from torch.optim import lr_scheduler

from uqrun.training.optimizers import Adam


def test_a_batch_too_small_for_batch_norm_names_the_remedy(refusal):
    assert "raise trainer.batch_size" in refusal(
        *ROADS, "trainer.batch_size=1", "dataset.size=[16,16]"
    )


def test_a_loss_that_turns_non_finite_stops_the_run(refusal):
    said = refusal(
        *DIGITS,
        "method=baseline",
        "model=custom",
        "model._target_=plugins.Overflowing",
        "hydra.run.dir=run",
    )
    assert "optimizer.lr" in said
    assert read("run/status.json")["state"] == "failed"


@pytest.mark.parametrize(
    "overrides",
    [
        "loss=dice",
        "loss=focal loss.class_weights=enet",
        "optimizer=sgd optimizer.schedule=step optimizer.step_epochs=2",
        "optimizer=adamw optimizer.schedule=cosine",
        "dataset.crop=[12,16] dataset.rotate=20 dataset.zoom=0.2 dataset.shift=1",
        "trainer.precision=bf16",
        "trainer.precision=fp16 optimizer=sgd",
    ],
)
def test_training_learns(overrides):
    simple = (
        "model=custom",
        "model._target_=plugins.Pixelwise",
        "method=baseline",
        "optimizer.lr=0.1",
    )
    run("run", *ROADS[:2], "figures=false", "trainer.epochs=4", *simple, *overrides.split())
    with open("run/history.jsonl") as file:
        losses = [OmegaConf.create(line).loss for line in file]
    assert len(losses) == 4
    assert losses[-1] < 0.95 * losses[0]


def test_the_best_epoch_is_kept():
    network = ["model=custom", "model._target_=plugins.SpoiltByItsLastEpoch"]
    metrics = run("run", *DIGITS, "method=baseline", "trainer.epochs=3", *network)
    lines = Path("run/history.jsonl").read_text().splitlines()
    first, second, last = (json.loads(line)["val_nll"] for line in lines)
    assert second < min(first, last) - 0.01
    assert metrics["validation"]["nll"] == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize(
    ("schedule", "make_scheduler"),
    [
        ("constant", lambda optimizer: lr_scheduler.ConstantLR(optimizer, factor=1)),
        ("step", lambda optimizer: lr_scheduler.StepLR(optimizer, step_size=300, gamma=0.5)),
        ("cosine", lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000)),
        ("one_cycle", lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=1000)),
    ],
)
def test_schedules_match_torchs(schedule, make_scheduler):
    """Ten epochs of a hundred steps. torch's one cycle turns a step sooner."""
    ours = Adam(lr=0.1, weight_decay=0, schedule=schedule, step_epochs=3, step_factor=0.5)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1, momentum=0.9)
    scheduler = make_scheduler(optimizer)
    tolerance = 6e-4 if schedule == "one_cycle" else 1e-9
    for step in range(999):
        found = ours.rate(epoch=step // 100, progress=step / 1000)
        assert found == pytest.approx(scheduler.get_last_lr()[0], abs=tolerance)
        optimizer.step()
        scheduler.step()


def test_mixed_precision_stays_near_float32(store):
    exact = run("exact", store, *DIGITS, "method=baseline")["results"]["test"]
    mixed = run("mixed", *DIGITS, "method=baseline", "weights=exact", "trainer.precision=bf16")[
        "results"
    ]["test"]
    assert 0 < abs(mixed["nll"] - exact["nll"]) < 0.002
