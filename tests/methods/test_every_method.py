"""What every method must pass. A new option in conf/method joins by itself."""

import math

import pytest
from commands import QUICK, TASKS, methods, options, read, run


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", options("method"))
def test_every_method_runs_on_both_tasks(task, method):
    metrics = run(
        "run", *TASKS[task], f"method={method}", *QUICK.get(method, []), "num_estimators=3"
    )
    test = metrics["results"]["test"]
    assert test["intervals"]["nll"][0] < test["nll"] < test["intervals"]["nll"][1]
    assert (
        test["mutual_information"] is None
        if method in ("baseline", "sngp")
        else test["mutual_information"] > 0
    )
    scores = metrics["results"]["ood"]["detection"].keys()
    assert scores >= {"vacuity" if method == "dec" else "energy", "mahalanobis", "combined"}
    assert read("run/status.json")["state"] == "finished"


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", methods("mc_dropout"))
def test_every_method_runs_in_the_cpus_bf16(task, method):
    """The CPU's autocast covers other operations than CUDA's does."""
    sampling = [f"method={method}", *QUICK.get(method, []), "num_estimators=2"]
    fitted = ["calibration=structured", "conformal=aps", "scores=[combined,knn]"]
    metrics = run(
        "run", *TASKS[task], *sampling, *fitted, "trainer.precision=bf16", "trainer.epochs=1"
    )
    assert metrics["results"]["test"]["nll"] < 2 * math.log(len(metrics["task"]["classes"]))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["mc_dropout", "dec"])
@pytest.mark.slow
def test_every_calibrator_and_conformal_option_composes(store, task, method):
    for calibration, conformal in zip(options("calibration") * 2, options("conformal")):
        choices = (
            f"method={method}",
            f"calibration={calibration}",
            f"conformal={conformal}",
            "conformal.alpha=0.4",
        )
        metrics = run("run", store, *TASKS[task], *choices)
        assert ("uncalibrated" in metrics) == (calibration != "none")
        assert ("conformal" in metrics["results"]["test"]) == (conformal != "none")
