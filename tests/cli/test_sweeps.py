"""Sweeps, and how their jobs end."""

import signal
from pathlib import Path

from commands import DIGITS, ROADS, call, read, run
from processes import TRIPWIRE, Job


def test_a_sweep_trains_each_recipe_once_and_leaks_nothing():
    handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
    call(
        "uqrun",
        *DIGITS,
        "-m",
        "method=baseline,mc_dropout,mcbn,dec",
        "seed=0,1",
        "hydra.sweep.dir=sweep",
    )
    results = [read(f"sweep/{number}/metrics.json") for number in range(8)]
    assert sum(not metrics["checkpoints"][0]["reused"] for metrics in results) == 4
    assert len(list(Path("outputs/checkpoints").iterdir())) == 4
    assert (
        run("alone", *DIGITS, "method=mcbn", "seed=1", "output_dir=fresh")["results"]
        == results[5]["results"]
    )
    assert Path("sweep/0/run.log").read_text().count("checkpoint") == 1
    assert Path("sweep/report/report.html").exists()
    assert handlers == [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]


def test_a_sweep_lists_every_failure_and_a_rerun_trains_only_what_is_missing():
    job = Job("-m", *ROADS, "model.dropout=0,0.1,7", "hydra.sweep.dir=sweep")
    assert job.wait() == 1
    summary = read("sweep/summary.json")
    assert [entry["state"] for entry in summary["jobs"]] == ["failed", "finished", "failed"]
    for number in 0, 2:
        cause = read(f"sweep/{number}/status.json")["cause"]
        assert cause in job.output.partition("2 of 3 jobs did not finish")[2]
        assert cause in Path(f"sweep/{number}/run.log").read_text()
    output = Job("-m", *ROADS, "model.dropout=0.1,0.2").succeed()
    assert (output.count("Reusing checkpoint"), output.count("Training checkpoint")) == (1, 1)


def test_ctrl_c_ends_the_whole_sweep():
    assert Job("-m", *TRIPWIRE, "seed=0,1", "hydra.sweep.dir=sweep", TRIP="SIGINT@2").wait()
    assert [entry["state"] for entry in read("sweep/summary.json")["jobs"]] == ["interrupted"]


def test_a_run_that_breaks_does_not_pass_off_an_earlier_ones_metrics(store):
    first = run("run", store, *ROADS)
    assert Job(*TRIPWIRE, "hydra.run.dir=run", TRIP="NO_SUCH_SIGNAL@1").wait()
    assert not Path("run/metrics.json").exists()
    assert [read(path) for path in Path("run/.earlier").glob("*/metrics.json")] == [first]


def test_retrain_trains_once_for_a_whole_sweep():
    run("first", *ROADS)
    call(
        "uqrun", "-m", *ROADS, "method=baseline,mc_dropout", "retrain=true", "hydra.sweep.dir=sweep"
    )
    assert [
        read(f"sweep/{number}/metrics.json")["checkpoints"][0]["reused"] for number in (0, 1)
    ] == [False, True]
