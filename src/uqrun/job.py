"""What surrounds one run: its status, its log, the signals that stop it, and its return to SLURM's queue."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uqrun import run_folder, signals
from uqrun.errors import Refusal

log = logging.getLogger("uqrun")

SMALLER = "Lower trainer.batch_size, trainer.eval_batch_size, dataset.crop or dataset.size."
REMEDIES = {  # for torch's errors, by words in their messages
    "out of memory": SMALLER,
    "can't allocate memory": SMALLER,
    "more than 1 value per channel": "Batch norm needs more: raise trainer.batch_size or dataset.size.",
}


class Failed(Exception):
    """The run failed, and has already said why."""


def supervise(
    work: Callable[[], float | None], folder: Path | None, launch: str, overrides: list[str], max_requeues: int
) -> float | None:
    """Do the work and record how it ended. Only the leading rank has a folder."""

    def record(state: str, cause: str | None = None) -> None:
        if folder:
            run_folder.write_status(folder, state, cause, launch, overrides)

    earlier = _metrics_stamp(folder)
    with _logging_to(folder), signals.handled():
        try:
            record("running")
            result = work()
            record("finished")
            return result
        except (Exception, signals.Interrupted) as error:
            if folder and (stamp := _metrics_stamp(folder)):
                if stamp != earlier:  # only the printing of the table was cut short
                    record("finished")
                    raise SystemExit(1) from None
                run_folder.set_aside(folder, launch)  # an earlier run's metrics must not pass for this one's
            # Once one rank has left on a signal, the others fail in their next exchange with it.
            if isinstance(error, signals.Interrupted) or (signals.received and not isinstance(error, OSError)):
                name = signals.received[0] if signals.received else "SIGTERM"
                record("interrupted", f"stopped by {name}")
                log.warning("Stopped by %s", name)
                if folder:
                    _requeue(max_requeues)
                raise SystemExit(128 + signal.Signals[name]) from None
            foreseen = _explain(error)
            cause = foreseen or f"{type(error).__name__}: {error}"
            log.error("Error: %s", cause, exc_info=not foreseen)
            with suppress(OSError):  # the disk may be full
                record("failed", cause)
            raise Failed from None


def _metrics_stamp(folder: Path | None) -> int | None:
    return path.stat().st_mtime_ns if folder and (path := folder / run_folder.METRICS).exists() else None


def _explain(error: Exception) -> str | None:
    """The message for an error that the user can put right. Any other is shown with its traceback."""
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{where}. Saved checkpoints are intact; put this right and run the same command again."
    for words, remedy in REMEDIES.items():
        if words in str(error):
            return f"{str(error).partition('. ')[0]}. {remedy}"
    return None


def _requeue(limit: int) -> None:
    """SIGUSR2 announces the time limit. SIGTERM means that SLURM is already requeueing or cancelling the job."""
    env = os.environ
    if "SLURM_JOB_ID" not in env or set(signals.received) != {"SIGUSR2"}:
        return
    if int(env.get("SLURM_RESTART_COUNT", 0)) >= limit:
        log.error("Not requeueing: the job has reached max_requeues=%d", limit)
        return
    # The last task of an array shares its plain id with the whole array.
    task = env.get("SLURM_ARRAY_TASK_ID")
    job = f"{env['SLURM_ARRAY_JOB_ID']}_{task}" if task else env["SLURM_JOB_ID"]
    log.warning("Requeueing job %s", job)
    subprocess.run(["scontrol", "requeue", job], check=False)


@contextmanager
def _logging_to(folder: Path | None) -> Iterator[None]:
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)]
    if folder:
        handlers.append(logging.FileHandler(folder / run_folder.LOG, encoding="utf-8", errors="backslashreplace"))
        handlers[1].setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.handlers, log.propagate = handlers, False
    log.setLevel(logging.INFO if folder else logging.ERROR)
    try:
        yield
    finally:
        log.handlers, log.propagate = [], True
        with suppress(OSError):
            handlers[-1].close()
