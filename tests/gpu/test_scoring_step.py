"""On a card, sampling is one graph, and the host does not wait within a set."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from commands import DIGITS, QUICK, ROADS, TASKS, methods, run, saved, slow
from generated import write_mask_folder
from on_gpu import counting_replays
from pretend_gpu import card

from uqrun.evaluation.loop import Evaluator
from uqrun.scores.entropy import Entropy

pytestmark = pytest.mark.gpu

# Each set has several batches, and then a smaller one.
IN_BATCHES = {
    "segmentation": "trainer.eval_batch_size=2",
    "classification": "trainer.eval_batch_size=7",
}
UNTRAINED = ["trainer.epochs=0", "trainer.precision=fp32", "num_estimators=2"]


@pytest.mark.parametrize("method", methods("mc_dropout"))
def test_a_graph_gives_the_predictions_of_plain_steps(method):
    task = "segmentation" if method in ("mc_dropout", "mcbn", "tta", "sngp") else "classification"
    command = [*TASKS[task], IN_BATCHES[task], *UNTRAINED, f"method={method}"]
    command += [*QUICK.get(method, []), "calibration=temperature", "save_predictions=true"]
    command += ["dataset.images=20"] if task == "segmentation" else ["dataset.ood=false"]
    run("plain", *command, "trainer.compile=off")
    with counting_replays() as replay:
        run("graphed", *command)
    assert "goes on without" not in Path("graphed/run.log").read_text()
    assert replay.call_count >= 3
    plain, graphed = saved("plain"), saved("graphed")
    for name in plain.keys() - {"names"}:
        np.testing.assert_allclose(graphed[name], plain[name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.slow
def test_a_failed_capture_costs_nothing():
    command = [*DIGITS, IN_BATCHES["classification"], *UNTRAINED]
    plain = run("plain", *command, "trainer.compile=off")
    entropy = Entropy.__call__

    def waiting(score, prediction):
        prediction.log_probs.sum().item()
        return entropy(score, prediction)

    with mock.patch.object(Entropy, "__call__", waiting):
        assert run("failed", *command)["results"] == plain["results"]
    assert Path("failed/run.log").read_text().count("Scoring goes on without a CUDA graph") == 1


@pytest.mark.pretend_gpu
@pytest.mark.parametrize(
    "command",
    [
        [*ROADS, "shifts=[rotate,noise]", "severities=[1]", "calibration=vector"],
        *slow(
            [*ROADS, "method=tta", "conformal=aps"],
            [*DIGITS, "method=laplace", "calibration=temperature", "conformal=raps"],
            ["dataset=mask_folder", "dataset.size=[8,8]", "conformal=threshold"],
            [
                "dataset=mask_folder",
                "dataset.tile=[8,8]",
                "conformal=aps",
                "conformal.per_class=true",
            ],
        ),
    ],
)
def test_the_host_does_not_wait_within_a_set(command):
    if "dataset=mask_folder" in command:
        write_mask_folder(Path("data"), [("train", 4), ("val", 8), ("test", 4)])
        command = [*command, "dataset.root=data", "dataset.classes=3", *ROADS[2:]]
    waits = waits_by_set(*command, *UNTRAINED)
    assert {"val", "calib", "test"} <= waits.keys()
    assert not any(waits.values()), waits


@pytest.mark.pretend_gpu
def test_the_probe_looks_up_no_features_of_a_test_set():
    write_mask_folder(Path("data"), [("train", 4), ("val", 4), ("test", 3)])
    data = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=3", "figures=false"]
    probe = ["model=probe", "model.name=test_vit", "model.pretrained=false", "model.min_size=16"]
    assert waits_by_set(*data, *probe, "trainer.epochs=1", "method=baseline")["test"] == {}


def waits_by_set(*command):
    load = Evaluator._load
    waits = {}

    def watched(evaluator, name, *arguments):
        batches = load(evaluator, name, *arguments)
        yield next(batches)  # with which the set is uploaded
        card.waits.clear()
        yield from batches
        waits[name] = dict(card.waits)

    batch_size = 16 if "dataset=mnist" in command else 1
    with mock.patch.object(Evaluator, "_load", watched):
        run("run", *command, f"trainer.eval_batch_size={batch_size}")
    return waits
