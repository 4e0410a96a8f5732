"""Resuming after signals, kills and damage, with real processes."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from commands import ROADS, read
from processes import TRIPWIRE, Job, outcome

from uqrun.training.checkpoints import Checkpoint

HERE = [*TRIPWIRE, "hydra.run.dir=run"]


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
    command = [
        *TRIPWIRE,
        "method=swag",
        "method.epochs=2",
        "method.refresh_batches=2",
        "num_estimators=3",
    ]
    command += [
        "calibration=temperature",
        "conformal=aps",
        "conformal.alpha=0.3",
        "trainer.save_minutes=0.002",
    ]
    Job(*ROADS).succeed()
    started = time.monotonic()
    Job(*command, "output_dir=whole", "hydra.run.dir=whole/run", PAUSE=0.05).succeed()
    duration, moments, resumed = time.monotonic() - started, random.Random(0), 0
    for trial in range(20):
        own = [
            *command,
            f"output_dir=t{trial}",
            f"hydra.run.dir=t{trial}/run",
            f"cache_dir=t{trial}/cache",
        ]
        job = Job(*own, PAUSE=0.05)
        job.process.join(moments.uniform(0.1, 1) * duration)
        if job.process.is_alive():
            os.kill(job.process.pid, [signal.SIGKILL, signal.SIGTERM][trial % 2])
        job.wait()
        resumed += "Resuming" in Job(*own).succeed()
        assert outcome(f"t{trial}/run") == outcome("whole/run")
    assert resumed
