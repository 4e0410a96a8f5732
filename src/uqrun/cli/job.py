"""What surrounds one run: its status, its log, how it ends, and its return to SLURM's queue."""

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from uqrun.cli.startup import importing_torch
from uqrun.errors import Refusal, first_sentence
from uqrun.runtime import signals
from uqrun.runtime.ranks import Place
from uqrun.storage import run_folder
from uqrun.storage.files import write_json

if TYPE_CHECKING:
    from uqrun.runtime.watchdog import Watchdog

log = logging.getLogger("uqrun")

FAILURE = 1  # the exit code
USE_LESS_MEMORY = "Lower trainer.batch_size, trainer.eval_batch_size, dataset.crop or dataset.size."
RANK_IS_GONE = "Another rank ended without a word; it may have been killed for want of memory."
FEED_BATCH_NORM = "Batch norm needs more: raise trainer.batch_size or dataset.size."
SHOW_THE_CARDS = "Ask SLURM for --gpus-per-node, not --gpus-per-task. NCCL_DEBUG=INFO tells more."
# For torch's errors, by words in their messages.
REMEDIES = {
    "out of memory": USE_LESS_MEMORY,
    "can't allocate memory": USE_LESS_MEMORY,
    "more than 1 value per channel": FEED_BATCH_NORM,
    "Connection closed by peer": RANK_IS_GONE,
    "Connection reset by peer": RANK_IS_GONE,
    "NCCL error": SHOW_THE_CARDS,
}


class Failed(Exception):
    """The run failed, has said why, and leaves the rest of its sweep able to go on."""


@dataclass
class Job:
    """Does a run's work and records how it ended. Only the leader writes to `folder`."""

    folder: Path
    place: Place
    launch: str
    overrides: list[str]
    max_requeues: int

    def __post_init__(self) -> None:
        self._leader = self.place.rank == 0
        self._earlier_metrics = self._metrics_time()
        self._watchdog: Watchdog | None = None
        self._ending = threading.Lock()

    def supervise(self, work: Callable[[], float | None]) -> float | None:
        with _logging_to(self.folder if self._leader else None), signals.handled():
            try:
                self._record("running")
                with self._beside_other_ranks():
                    result = work()
                self._record("finished")
                return result
            except (Exception, signals.Interrupted) as error:
                with self._ending:
                    code = self._end(error)
        if self.place.world > 1:
            # Tearing the process group down could wait for ever on a collective of another rank.
            atexit.register(_exit_at_once, code)
        elif code == FAILURE:
            raise Failed
        raise SystemExit(code)

    @contextmanager
    def _beside_other_ranks(self) -> Iterator[None]:
        if self.place.world == 1:
            yield
            return
        # Otherwise each rank advises dropping an option of DDP that exact resume needs.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        with importing_torch():
            from uqrun.runtime.watchdog import Watchdog
        self._watchdog = Watchdog(self.place, self._abandon)
        with self._watchdog.guarding():
            yield

    def _abandon(self, error: BaseException) -> NoReturn:
        """End the process from the watchdog's thread, since the main thread is stuck."""
        self._ending.acquire()
        _exit_at_once(self._end(error))

    def _end(self, error: BaseException) -> int:
        """Record a run that did not reach its end. Returns the exit code."""
        if metrics_time := self._metrics_time():
            if (
                metrics_time != self._earlier_metrics
            ):  # only the printing of the table was cut short
                self._record("finished")
                return FAILURE
            # An earlier run's metrics must not pass for this one's.
            run_folder.set_aside(self.folder, self.launch)
        # Once one rank has left on a signal, the others fail in their next exchange with it.
        after_signal = signals.received and not isinstance(error, OSError)
        if isinstance(error, signals.Interrupted) or after_signal:
            return self._end_on_signal()
        self._end_in_failure(error)
        return FAILURE

    def _end_on_signal(self) -> int:
        name = signals.received[0] if signals.received else "SIGTERM"
        self._record("interrupted", f"stopped by {name}")
        log.warning("Stopped by %s", name)
        if self._leader:
            _requeue(self.max_requeues)
        if self._watchdog:
            self._watchdog.announce(f"stopped by {name}")
        return 128 + signal.Signals[name]

    def _end_in_failure(self, error: BaseException) -> None:
        explanation = _explain(error)
        cause = explanation or f"{type(error).__name__}: {error}"
        if self._watchdog and (earlier := self._watchdog.announce(cause)):
            if earlier.endswith(cause):  # every rank met the same fault
                earlier = cause
            explanation = cause = earlier
        log.error("Error: %s", cause, exc_info=None if explanation else error)
        with suppress(OSError):  # the disk may be full
            self._record("failed", cause)

    def _record(self, state: str, cause: str | None = None) -> None:
        if self._leader:
            status = {
                "state": state,
                "cause": cause,
                "launch": self.launch,
                "overrides": self.overrides,
            }
            write_json(self.folder / run_folder.STATUS, status)

    def _metrics_time(self) -> int | None:
        path = self.folder / run_folder.METRICS
        return path.stat().st_mtime_ns if self._leader and path.exists() else None


def _exit_at_once(code: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _explain(error: BaseException) -> str | None:
    """The message for an error that the user can put right. Any other keeps its traceback."""
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return (
            f"{error.strerror}{where}. "
            "Saved checkpoints are intact; put this right and run the same command again."
        )
    for words, remedy in REMEDIES.items():
        if words in str(error):
            return f"{first_sentence(error)}. {remedy}"
    return None


def _requeue(limit: int) -> None:
    """SIGUSR2 announces the time limit. On SIGTERM, SLURM is already requeueing or cancelling."""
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
    """To the screen and to the folder's log. Without a folder, only errors are shown."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)]
    if folder:
        path = folder / run_folder.LOG
        to_file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        to_file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        handlers.append(to_file)
    log.handlers = handlers
    log.propagate = False
    log.setLevel(logging.INFO if folder else logging.ERROR)
    try:
        yield
    finally:
        log.handlers = []
        log.propagate = True
        with suppress(OSError):
            handlers[-1].close()
