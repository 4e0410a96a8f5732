"""Finished sets outlast a stop, and a sweep over what follows the sampling samples once."""

import math
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from commands import DIGITS, ROADS, TASKS, call, read, run, saved

from uqrun.evaluation.loop import Evaluator
from uqrun.pipeline import finished_sets, shared_work
from uqrun.pipeline.predictor import Predictor
from uqrun.pipeline.scorer import Scorer
from uqrun.storage.files import read_arrays

SHIFTED = ["shifts=[rotate]", "severities=[1]", "calibration=temperature"]


@pytest.fixture(autouse=True)
def whatever_the_time(monkeypatch):
    monkeypatch.setattr(finished_sets, "SECONDS_WORTH_SAVING", 0)
    monkeypatch.setattr(shared_work, "BYTES_PER_SECOND", math.inf)


def spying_on(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def stop_in(name, *command):
    feed = Evaluator.feed

    def signalled(evaluator, set_name, *arguments):
        if set_name == name:
            signal.raise_signal(signal.SIGTERM)
        feed(evaluator, set_name, *arguments)

    with mock.patch.object(Evaluator, "feed", signalled), pytest.raises(SystemExit):
        run("stopped", *command)


def sets_scored_by(*command):
    with spying_on(Evaluator, "feed") as feed:
        run("again", *command)
    return [one.args[1] for one in feed.call_args_list if one.args[1] not in ("val", "calib")]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("stopped_in", "left"), [("ood", 2), ("rotate_1", 1)])
def test_a_stopped_evaluation_goes_on_to_the_same_files(task, stopped_in, left):
    command = [*TASKS[task], *SHIFTED]
    whole = run("whole", *command)
    stop_in(stopped_in, *command)
    assert sets_scored_by(*command) == ["ood", "rotate_1"][-left:]

    for key in ("results", "uncalibrated", "undefined"):
        assert read("again/metrics.json")[key] == whole[key]
    for name in ("curves.json", "images/test.csv", "images/ood.csv"):
        assert Path("again", name).read_text() == Path("whole", name).read_text()
    for name in ("resamples.npz", "examples.npz"):
        found, expected = (read_arrays(Path(folder, name)) for folder in ("again", "whole"))
        assert {key: one.tobytes() for key, one in found.items()} == {
            key: one.tobytes() for key, one in expected.items()
        }
    assert not Path("outputs/.scored").exists()


@pytest.mark.parametrize("lost", [False, True])
def test_saved_predictions_outlast_a_stop_and_its_folder(lost):
    command = [*DIGITS, "save_predictions=true", "trainer.eval_batch_size=16"]
    run("whole", *command)
    stop_in("ood", *command)
    shutil.rmtree("stopped")
    if lost:
        next(Path("outputs/.scored").rglob("000001.npz")).unlink()
    assert sets_scored_by(*command) == (["test", "ood"] if lost else ["ood"])

    files = sorted(path.relative_to("whole") for path in Path("whole/predictions").rglob("*"))
    assert files == sorted(one.relative_to("again") for one in Path("again/predictions").rglob("*"))
    assert saved("again")["probs"].tobytes() == saved("whole")["probs"].tobytes()


@pytest.mark.parametrize("change", ["seed=1", "num_estimators=3", "risk=0.5", "damage"])
def test_sets_of_another_run_and_damaged_ones_are_scored_again(change):
    stop_in("ood", *DIGITS)
    if change == "damage":
        (file,) = Path("outputs/.scored").glob("*/*.npz")
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    assert sets_scored_by(*DIGITS, *[change] * ("=" in change)) == ["test", "ood"]


@pytest.mark.parametrize("command", [DIGITS, ROADS])
@pytest.mark.slow
def test_a_sweep_over_calibrators_samples_once_and_gives_the_same_results(command):
    command = [*command, "conformal.alpha=0.4"]
    with spying_on(Predictor, "sample_and_score") as sample:
        run("once", *command)
    last = ["calibration=vector", "conformal=aps", "seed=1"]
    alone = run("alone", *command, *last)

    swept = ["calibration=none,vector", "conformal=threshold,aps", "seed=0,1"]
    with spying_on(Predictor, "sample_and_score") as in_sweep, spying_on(Scorer, "fit") as fit:
        call("uqrun", "-m", *command, *swept, "hydra.sweep.dir=sweep")
    assert in_sweep.call_count == 2 * sample.call_count
    assert fit.call_count == 2
    assert read("sweep/7/metrics.json")["results"] == alone["results"]
    np.testing.assert_equal(
        *(read_arrays(Path(one, "examples.npz")) for one in ("sweep/7", "alone"))
    )
