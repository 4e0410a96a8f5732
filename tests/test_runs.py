"""Reuse, resume and sweeps, with real processes and real signals."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from helpers import DIGITS, ROADS, Job, call, read, run, save, scene, write_mask_folder

from uqrun.training.store import Checkpoint

# Three steps to an epoch, with dropout, flips and shuffling.
TRIPWIRE = [*ROADS[:2], "figures=false", "model=custom", "model._target_=plugins.Tripwire", "trainer.epochs=4"]
HERE = [*TRIPWIRE, "hydra.run.dir=run"]


def outcome(folder):
    files = (Path(folder, name).read_bytes() for name in ("weights.safetensors", "history.jsonl"))
    return read(f"{folder}/metrics.json")["results"], *files


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("unbroken"))
        Job(*HERE).succeed()
        return outcome("run")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR2", "SIGINT"])
@pytest.mark.parametrize("step", [6, 7])
def test_a_signal_to_the_process_group_saves_and_the_rerun_goes_on(unbroken, name, step):
    assert Job(*HERE, TRIP=f"{name}@{step}").wait() == 128 + signal.Signals[name]
    assert read("run/status.json")["state"] == "interrupted"
    assert not Path("run/metrics.json").exists()
    assert f"Resuming at step {step}," in Job(*HERE).succeed()
    assert outcome("run") == unbroken


def test_a_lost_node_goes_on_from_its_last_epoch_past_its_stale_lock(unbroken):
    assert Job(*HERE, TRIP="SIGKILL@8", PAUSE=0.5).wait() == -signal.SIGKILL
    assert "Resuming at step 6, in epoch 3" in Job(*HERE).succeed()
    assert outcome("run") == unbroken


def test_a_long_epoch_is_saved_on_the_way(unbroken):
    Job(*HERE, "trainer.save_minutes=0", TRIP="SIGKILL@3").wait()
    assert "Resuming at step 2," in Job(*HERE).succeed()
    assert outcome("run") == unbroken


def test_a_kill_in_mid_write_leaves_the_previous_checkpoint(unbroken):
    Job(*HERE, TRIP="SIGTERM@4").wait()
    (state,) = Path("outputs").rglob("state.pt")
    partial = state.with_name(".state.pt.partial")
    os.mkfifo(partial)  # holds the job inside its write
    job = Job(*HERE)
    with partial.open("rb") as pipe:
        written = pipe.read(1000)
        os.kill(job.process.pid, signal.SIGKILL)
        job.wait()
    partial.unlink()
    partial.write_bytes(written)
    assert "Resuming at step 4," in Job(*HERE).succeed()
    assert outcome("run") == unbroken


def test_a_damaged_checkpoint_falls_back_on_the_one_before(unbroken):
    Job(*HERE, "trainer.save_minutes=0", TRIP="SIGTERM@5").wait()
    (state,) = Path("outputs").rglob("state.pt")
    content = bytearray(state.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = bytes(400)
    state.write_bytes(content)
    output = Job(*HERE).succeed()
    assert "is damaged" in output
    assert "Resuming at step 4," in output
    assert outcome("run") == unbroken
    state.with_name("weights.safetensors").write_bytes(b"")
    assert "training it again" in Job(*HERE).succeed()
    assert outcome("run") == unbroken


def test_a_full_disk_keeps_the_last_checkpoint(unbroken):
    Job(*HERE, TRIP="SIGTERM@4").wait()
    job = Job(*HERE, PAUSE=0.3)
    resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert job.wait() == 1
    assert "Error: File too large" in job.output
    assert "Traceback" not in job.output
    (state,) = Path("outputs").rglob("state.pt")
    assert Checkpoint(state.parent).load_state()["step"] == 4
    Job(*HERE).succeed()
    assert outcome("run") == unbroken


@pytest.mark.slow
def test_a_kill_at_any_of_20_random_moments_changes_nothing():
    command = [*TRIPWIRE, "method=swag", "method.epochs=2", "method.refresh_batches=2", "num_estimators=3"]
    command += ["calibration=temperature", "conformal=aps", "conformal.alpha=0.3", "trainer.save_minutes=0.002"]
    Job(*ROADS).succeed()
    started = time.monotonic()
    Job(*command, "output_dir=whole", "hydra.run.dir=whole/run", PAUSE=0.05).succeed()
    duration, moments, resumed = time.monotonic() - started, random.Random(0), 0
    for trial in range(20):
        own = [*command, f"output_dir=t{trial}", f"hydra.run.dir=t{trial}/run", f"cache_dir=t{trial}/cache"]
        job = Job(*own, PAUSE=0.05)
        job.process.join(moments.uniform(0.1, 1) * duration)
        if job.process.is_alive():
            os.kill(job.process.pid, [signal.SIGKILL, signal.SIGTERM][trial % 2])
        job.wait()
        resumed += "Resuming" in Job(*own).succeed()
        assert outcome(f"t{trial}/run") == outcome("whole/run")
    assert resumed


def test_eight_runs_at_once_train_once_and_keep_their_own_folders():
    for job in [Job(*TRIPWIRE, "cache_dir=cache") for _ in range(8)]:
        job.succeed()
    results = [read(path) for path in Path("outputs").glob("*/metrics.json")]
    assert len(results) == 8
    assert sum(not metrics["checkpoints"][0]["reused"] for metrics in results) == 1
    assert all(metrics["results"] == results[0]["results"] for metrics in results)


def test_a_sweep_trains_each_recipe_once_and_leaks_nothing():
    handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
    call("uqrun", *DIGITS, "-m", "method=baseline,mc_dropout,mcbn,dec", "seed=0,1", "hydra.sweep.dir=sweep")
    results = [read(f"sweep/{number}/metrics.json") for number in range(8)]
    assert sum(not metrics["checkpoints"][0]["reused"] for metrics in results) == 4
    assert len(list(Path("outputs/checkpoints").iterdir())) == 4
    assert run("alone", *DIGITS, "method=mcbn", "seed=1", "output_dir=fresh")["results"] == results[5]["results"]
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


def test_a_failed_run_does_not_pass_off_an_earlier_ones_metrics(store, refusal):
    first = run("run", store, *ROADS)
    refusal(*ROADS, "model.dropout=7", "hydra.run.dir=run")
    assert not Path("run/metrics.json").exists()
    assert [read(path) for path in Path("run/.earlier").glob("*/metrics.json")] == [first]


def test_retrain_trains_once_for_a_whole_sweep():
    run("first", *ROADS)
    call("uqrun", "-m", *ROADS, "method=baseline,mc_dropout", "retrain=true", "hydra.sweep.dir=sweep")
    assert [read(f"sweep/{number}/metrics.json")["checkpoints"][0]["reused"] for number in (0, 1)] == [False, True]


def test_a_changed_setting_file_or_source_never_reuses_weights(tmp_path):
    write_mask_folder(tmp_path / "data")
    Path("widths.py").write_text("KERNEL = 1\n")
    Path("mine.py").write_text(
        "from torch import nn\nfrom widths import KERNEL\n"
        "def net(in_channels, num_classes, start=None):\n"
        "    return nn.Conv2d(in_channels, num_classes, KERNEL, padding='same')\n"
    )
    command = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=3", "trainer.epochs=1", "figures=false"]
    command += ["method=baseline", "model=custom", "model._target_=mine.net"]

    def reused(*overrides):
        return "Reusing" in Job(*command, *overrides, PYTHONDONTWRITEBYTECODE=1).succeed()

    assert not reused()
    save(tmp_path / "data/test/images/00.png", scene(555)[0])
    assert reused("method=tta", "calibration=vector", "trainer=cpu", "shifts=[fog]", "severities=[1]")
    assert not reused("optimizer.weight_decay=0.1")
    save(tmp_path / "data/train/masks/00.png", scene(555)[1])
    save(tmp_path / "data/train/masks/01.png", scene(556)[1])
    assert not reused()
    Path("widths.py").write_text("KERNEL = 1 + 0\n")
    assert not reused()
    command.append("+model.start=start.bin")
    for content in b"one", b"two":
        Path("start.bin").write_bytes(content)
        assert not reused()
    (tmp_path / "data").rename("moved")
    assert reused("dataset.root=moved")
