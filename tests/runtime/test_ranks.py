"""Several ranks on gloo."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pretend_gpu
import pytest
import torch
from commands import DIGITS, ROADS, read, run, saved
from generated import save, scene, write_mask_folder
from parts import LeNet
from processes import TRIPWIRE, Job, outcome, ranks
from safetensors.torch import load_file

from uqrun.report.columns import metric_values


@pytest.mark.parametrize("world", [2, 3])
def test_ranks_give_the_metrics_of_one_in_one_folder(store, world):
    run("trained", store, *ROADS)
    scoring = [
        *ROADS,
        "weights=trained",
        "trainer.eval_batch_size=2",
        "save_predictions=true",
        "trainer.device=cpu",
    ]
    scoring += [
        "calibration=temperature",
        "conformal=aps",
        "conformal.alpha=0.4",
        "shifts=[noise]",
        "severities=[2]",
    ]
    scoring += ["method=laplace" if world == 2 else "method=mc_dropout"]
    Job(
        *scoring, "hydra.run.dir=alone"
    ).succeed()  # with the ranks' number of threads, and so their rounding
    alone = read("alone/metrics.json")
    ranks(world, *scoring)
    (folder,) = Path("outputs").iterdir()
    for name, result in read(folder / "metrics.json")["results"].items():
        assert metric_values(result) == pytest.approx(
            metric_values(alone["results"][name]), abs=1e-4
        )
        assert result["count"] == alone["results"][name]["count"]
    np.testing.assert_allclose(saved(folder)["probs"], saved("alone")["probs"], atol=1e-4)


def test_the_test_set_is_not_padded(tmp_path):
    for number, (split, name) in enumerate(
        [*[("train", "a"), ("train", "b")] * 9, ("test", "a"), *[("test", "b")] * 2]
    ):
        save(tmp_path / f"data/{split}/{name}/{number}.png", scene(number)[0])
    network = LeNet(3, 2)
    network.head[-1].bias.data[0] = 50
    torch.save(network.state_dict(), "first.pth")
    data = (
        "dataset=image_folder",
        "dataset.root=data",
        "model=lenet",
        "trainer.eval_batch_size=1",
        "figures=false",
    )
    ranks(2, *data, "weights=first.pth", "hydra.run.dir=run")
    test = read("run/metrics.json")["results"]["test"]
    assert (test["count"], test["accuracy"]) == (3, 1 / 3)


@pytest.mark.parametrize("world", [2, 3])
def test_the_loss_is_weighted_by_labelled_pixels_over_all_ranks(tmp_path, world):
    write_mask_folder(tmp_path / "data", [("train", 17), ("test", 2)])
    for number in range(8):
        mask = scene(number)[1]
        mask[number:] = 255
        save(tmp_path / f"data/train/masks/{number:02d}.png", mask)
    command = [
        "dataset=mask_folder",
        "dataset.root=data",
        "dataset.classes=3",
        "dataset.zoom=0",
        "figures=false",
    ]
    command += [
        "model=custom",
        "model._target_=plugins.Pixelwise",
        "method=baseline",
        "optimizer=sgd",
    ]
    command += ["trainer.epochs=2", "trainer.batch_size=8", "trainer.device=cpu"]
    run("alone", *command)
    ranks(world, *command, "hydra.run.dir=run")
    torch.testing.assert_close(
        load_file("run/weights.safetensors"), load_file("alone/weights.safetensors")
    )


@pytest.mark.parametrize("world", [2, 3])
@pytest.mark.slow
def test_ranks_resume_after_a_signal_to_one_of_them(world):
    command = [*TRIPWIRE, "dataset.images=25", "method=swag", "method.epochs=2", "num_estimators=2"]
    ranks(world, *command, "output_dir=whole", "hydra.run.dir=whole/run")
    ranks(world, *command, "hydra.run.dir=run", tripped="SIGTERM@5")
    assert read("run/status.json")["state"] == "interrupted"
    assert "Resuming at step 5," in ranks(world, *command, "hydra.run.dir=run")
    assert outcome("run") == outcome("whole/run")


def test_a_sweep_over_ranks_retrains_once():
    ranks(2, "-m", *ROADS, "retrain=true", "method=baseline,mc_dropout")
    (summary,) = Path("outputs").glob("*/summary.json")
    assert len(list(Path("outputs").iterdir())) == 2
    assert [
        read(summary.parent / f"{job}/metrics.json")["checkpoints"][0]["reused"] for job in (0, 1)
    ] == [False, True]


def test_a_failure_on_one_rank_ends_them_all():
    diverging = "trainer.save_minutes=0", "optimizer.lr=1e30,1e-3", "trainer.batch_size=4"
    assert "diverged" in ranks(2, "-m", *ROADS, *diverging, fails=True)


def pretend_cards(count):
    pretend_gpu.install()
    pretend_gpu.card.count = count
    os.environ["LOCAL_RANK"] = os.environ["RANK"]


def test_two_ranks_on_one_card_are_refused():
    assert "Ranks 0 and 1 would share the GPU" in ranks(
        2, *ROADS, prepare=partial(pretend_cards, 1), fails=True
    )


@pytest.mark.slow
def test_fresh_and_reused_weights_are_scored_alike_on_two_cards():
    """Training converts the batch norms, and a converted one would not be folded for scoring."""
    for name in ("fresh", "reused"):
        ranks(2, *ROADS, f"hydra.run.dir={name}", prepare=partial(pretend_cards, 2))
    assert read("reused/metrics.json")["checkpoints"][0]["reused"]
    assert outcome("fresh") == outcome("reused")


def test_two_cards_train_as_one_does():
    command = [*ROADS[:2], "figures=false", "model=custom", "model._target_=plugins.normalised"]
    command += [
        "method=baseline",
        "dataset.flip=false",
        "optimizer=sgd",
        "trainer.precision=fp32",
        "trainer.epochs=2",
    ]
    run("alone", *command)
    ranks(2, *command, "hydra.run.dir=run", prepare=partial(pretend_cards, 2))
    weights = [load_file(f"{name}/weights.safetensors") for name in ("run", "alone")]
    torch.testing.assert_close(*weights)


def test_a_parameter_that_no_rank_uses_is_left_alone():
    command = [
        *ROADS[:2],
        "figures=false",
        "model=custom",
        "model._target_=plugins.WithSpare",
        "method=baseline",
    ]
    ranks(2, *command, "trainer.epochs=1", "optimizer=adamw", "hydra.run.dir=run")
    assert load_file("run/weights.safetensors")["spare"] == 1


@pytest.mark.slow
def test_torchrun_trains_to_the_same_quality():
    command = [*DIGITS, "trainer.epochs=8", "trainer.device=cpu"]
    alone = run("alone", *command)["results"]["test"]["accuracy"]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run(
        [*launcher, "--nproc-per-node=2", "-m", "uqrun", "trainer=ddp", *command],
        check=True,
        timeout=300,
    )
    (metrics,) = map(read, Path("outputs").glob("*/metrics.json"))
    assert metrics["environment"]["ranks"] == 2
    assert min(alone, metrics["results"]["test"]["accuracy"]) > 0.9
