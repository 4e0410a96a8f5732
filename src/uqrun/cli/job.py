"""What surrounds one run: its status, its log, how it ends, and its return to SLURM's queue."""

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from uqrun.cli.job_folder import JobFolder
from uqrun.cli.startup import importing_torch
from uqrun.errors import Refusal, first_sentence
from uqrun.runtime import signals
from uqrun.runtime.ranks import Place
from uqrun.storage import run_folder
from uqrun.storage.files import write_json
lazy from uqrun.runtime.watchdog import Watchdog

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

    folder: JobFolder
    place: Place
    launch: str
    overrides: list[str]
    max_requeues: int
    in_sweep: bool

    def __post_init__(self) -> None:
        self._leader = self.place.rank == 0
        self._finished = False
        self._watchdog: Watchdog | None = None
        self._ending = threading.Lock()

    def supervise(self, work: Callable[[], float | None]) -> float | None:
        with ExitStack() as stack:
            stack.enter_context(_logging_to_screen(everything=self._leader))
            if self._leader:
                stack.enter_context(self.folder.held())
                _log_to_file(self.folder.working / run_folder.LOG)
            stack.enter_context(signals.handled())
            try:
                self._record("running")
                with self._beside_other_ranks():
                    result = work()
                if not self._finished:  # it only prepared the data
                    self._record("finished")
                    self._leave_earlier_run()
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

    def mark_finished(self) -> None:
        """All the results are written. Whatever happens from here on, they stand."""
        with signals.deferred():
            self._record("finished")
            self.folder.take_over()
            self._finished = True

    @contextmanager
    def _beside_other_ranks(self) -> Iterator[None]:
        if self.place.world == 1:
            yield
            return
        # Otherwise each rank advises dropping an option of DDP that exact resume needs.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        with importing_torch():
            self._watchdog = Watchdog(self.place, self._abandon)
        with self._watchdog.guarding():
            yield

    def _abandon(self, error: BaseException) -> NoReturn:
        """End the process from the watchdog's thread, since the main thread is stuck."""
        self._ending.acquire()
        _exit_at_once(self._end(error))

    def _end(self, error: BaseException) -> int:
        """Record a run that did not reach its end. Returns the exit code."""
        if self._finished:  # only the printing of the table was cut short
            return FAILURE
        # Once one rank has left on a signal, the others fail in their next exchange with it.
        after_signal = signals.received and not isinstance(error, OSError)
        if isinstance(error, signals.Interrupted) or after_signal:
            code = self._end_on_signal()
        else:
            self._end_in_failure(error)
            code = FAILURE
        with suppress(OSError):  # the disk may be full
            if isinstance(error, Refusal):
                self._leave_earlier_run()
            else:  # an earlier run's metrics must not pass for this one's
                self.folder.take_over()
        return code

    def _leave_earlier_run(self) -> None:
        if not self.in_sweep:  # whose summary has yet to read this job's status
            self.folder.give_up()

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
            write_json(self.folder.working / run_folder.STATUS, status)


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
def _logging_to_screen(*, everything: bool) -> Iterator[None]:
    """Or else only errors."""
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.propagate = False
    log.setLevel(logging.INFO if everything else logging.ERROR)
    try:
        yield
    finally:
        for handler in log.handlers:
            with suppress(OSError):
                handler.close()
        log.handlers = []
        log.propagate = True


def _log_to_file(path: Path) -> None:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
