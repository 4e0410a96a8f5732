"""Rates, accumulation, clipping, early stopping and the choice of epoch."""

import json
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from commands import DIGITS, ROADS, run
from on_gpu import trained
from processes import TRIPWIRE, Job, outcome, ranks
from safetensors.torch import load_file
from sklearn.metrics import jaccard_score

from uqrun.data.augment import Augmentation
from uqrun.evaluation.validation import Validation
from uqrun.training.optimizers import Adam
from uqrun.training.selection import best_epoch, has_stalled

PIXELWISE = [*ROADS[:2], "model=custom", "model._target_=plugins.Pixelwise", "figures=false"]
PIXELWISE += ["method=baseline", "optimizer=sgd", "trainer.epochs=2"]
ALL_AT_ONCE = [
    "trainer.batch_size=4",
    "trainer.accumulate=2",
    "trainer.clip=0.5",
    "trainer.patience=3",
    "trainer.select=miou",
    "optimizer.schedule=poly",
    "optimizer.backbone_lr=0.3",
    "dataset.jitter=0.3",
    "dataset.scale=[0.5,2]",
]


def weights(*overrides):
    run("run", *overrides)
    return load_file("run/weights.safetensors")


def history():
    return [json.loads(line) for line in Path("run/history.jsonl").read_text().splitlines()]


def test_poly_is_torchs():
    ours = Adam(lr=0.1, weight_decay=0, schedule="poly", step_epochs=1, step_factor=1)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, total_iters=20, power=0.9)
    for step in range(20):
        assert ours.rate(0, step / 20) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_accumulated_batches_train_as_one_large_batch_does():
    command = [*PIXELWISE, "dataset.rotate=40", "loss.class_weights=enet"]  # so weights differ
    large = weights(*command, "trainer.batch_size=9")
    torch.testing.assert_close(
        weights(*command, "trainer.batch_size=3", "trainer.accumulate=3"), large
    )


def test_ranks_accumulate_and_clip_as_one_does():
    command = [*PIXELWISE, "dataset.flip=false", "trainer.accumulate=2", "trainer.clip=0.1"]
    ranks(2, *command, "hydra.run.dir=ranks")
    torch.testing.assert_close(load_file("ranks/weights.safetensors"), weights(*command))


def test_clipping_bounds_a_step():
    command = [*PIXELWISE, "optimizer.schedule=constant", "optimizer.lr=1", "trainer.batch_size=24"]
    before = weights(*command, "trainer.epochs=0")
    after = weights(*command, "trainer.epochs=1", "trainer.clip=0.01")
    step = torch.cat([(after[name] - before[name]).flatten() for name in before])
    assert float(step.norm()) == pytest.approx(0.01, rel=1e-3)


def test_the_backbone_learns_at_its_own_rate():
    command = [*DIGITS, "optimizer=sgd", "trainer.batch_size=400", "method=baseline"]
    before = weights(*command, "trainer.epochs=0")
    steps = {}
    for rate in 1, 0.25, 0:
        after = weights(*command, "trainer.epochs=1", f"optimizer.backbone_lr={rate}")
        steps[rate] = {name: after[name] - before[name] for name in before}
    torch.testing.assert_close(steps[0.25]["head.6.weight"], steps[1]["head.6.weight"])
    assert steps[1]["head.0.weight"].abs().max() > 1e-6
    torch.testing.assert_close(
        4 * steps[0.25]["head.0.weight"], steps[1]["head.0.weight"], atol=5e-8, rtol=0
    )
    assert [name for name, step in steps[0].items() if step.any()] == [
        "head.6.bias",
        "head.6.weight",
    ]


@pytest.mark.parametrize(
    ("criterion", "best"), [("nll", 1), ("accuracy", 2), ("miou", 0), ("last", 3)]
)
def test_each_criterion_picks_its_epoch(criterion, best):
    values = [(0.9, 0.5, 0.8), (0.1, 0.6, 0.2), (0.3, 0.9, 0.3), (0.5, 0.9, 0.4)]
    epochs = [dict(zip(("val_nll", "val_accuracy", "val_miou"), epoch)) for epoch in values]
    assert best_epoch(epochs, criterion) == best
    assert has_stalled(epochs, criterion, patience=2) == (criterion != "accuracy")


def test_patience_ends_a_training_and_select_chooses_its_weights():
    command = [*DIGITS, "model=custom", "model._target_=plugins.SpoiltByItsLastEpoch"]
    command += ["method=baseline", "trainer.epochs=8", "trainer.patience=2"]
    for select, epoch in ("nll", 1), ("last", 3):
        nll = run("run", *command, f"trainer.select={select}")["validation"]["nll"]
        assert len(history()) == 4
        assert nll == pytest.approx(history()[epoch]["val_nll"], rel=1e-4)


def test_the_history_has_scikit_learns_miou():
    labels = []
    predicted = []
    update = Validation.update

    def watch(sink, batch, prediction):
        labels.append(batch.labels.flatten())
        predicted.append(prediction.labels.flatten())
        update(sink, batch, prediction)

    with mock.patch.object(Validation, "update", watch):
        run("run", *ROADS, "trainer.epochs=1", "optimizer.lr=0.05")
    labels, predicted = np.concatenate(labels), np.concatenate(predicted)
    expected = jaccard_score(labels[labels >= 0], predicted[labels >= 0], average="macro")
    assert history()[0]["val_miou"] == pytest.approx(expected)


def test_scale_magnifies_within_its_range():
    torch.manual_seed(0)
    labels = torch.zeros(300, 64, 64, dtype=torch.long)
    labels[:, 24:40, 24:40] = 1
    augmentation = Augmentation(**vars(Augmentation.none()) | {"scale": (0.5, 1.3)})
    _, masks = augmentation(torch.zeros(300, 1, 64, 64), labels)
    sides = (masks == 1).sum((1, 2)).sqrt() / 16
    assert [sides.min(), sides.mean(), sides.max()] == pytest.approx([0.5, 0.9, 1.3], abs=0.07)


def test_jitter_changes_each_image_within_its_range_and_no_label():
    torch.manual_seed(0)
    images = torch.full((500, 3, 2, 2), 100, dtype=torch.uint8)
    labels = torch.arange(500)
    augmentation = Augmentation(**vars(Augmentation.none()) | {"jitter": 0.4})
    changed, same = augmentation(images, labels)
    assert [changed.min(), changed.max()] == pytest.approx([60, 140], abs=1)
    assert torch.equal(same, labels)


def test_resume_is_exact_with_all_of_them():
    command = [*TRIPWIRE, *ALL_AT_ONCE]
    Job(*command, "output_dir=a", "hydra.run.dir=whole").succeed()
    resumed = [*command, "output_dir=b", "hydra.run.dir=resumed"]
    assert Job(*resumed, TRIP="SIGTERM@9").wait() == 128 + signal.SIGTERM
    assert "Resuming at step 5" in Job(*resumed).succeed()
    assert outcome("resumed") == outcome("whole")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "method",
    [
        "baseline",
        "variational",
        "sngp",
    ],
)
@pytest.mark.slow
def test_a_graphed_step_trains_as_the_plain_one_does_with_all_of_them(method):
    command = [*ROADS, "dataset.images=45", *ALL_AT_ONCE, "trainer.precision=fp32"]
    command += [f"method={method}"]
    assert trained("graphed", *command) == trained("plain", *command, "trainer.compile=off")
    assert "without a CUDA graph" not in Path("graphed/run.log").read_text()
