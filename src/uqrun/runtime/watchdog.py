"""Ending a rank that would otherwise wait for ever.

A rank that waits in a collective notices neither a signal nor, under NCCL, that another rank has
died. So each rank has two threads. The heartbeat tells the ranks' store that this rank is alive,
and hears of the others. The watch ends the process if its main thread does not stop when it should.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from uqrun.errors import Refusal
from uqrun.runtime import rendezvous, signals
from uqrun.runtime.ranks import Place

# Time is counted in ticks, not by a clock, so that a job which was suspended is not taken for dead.
TICK_SECONDS = 0.25
SILENCE = 160  # the ticks after which a rank that sends no heartbeat counts as lost
GRACE = 20  # those that the main thread gets to stop by itself
GRACE_TO_SAVE = 360  # those that a training gets to end its step and save

_job_numbers = itertools.count()


class Watchdog:
    """Guards one job. `abandon` gets the reason, on another thread, and must end the process."""

    def __init__(self, place: Place, abandon: Callable[[BaseException], None]) -> None:
        self._place = place
        self._abandon = abandon
        self._job = next(_job_numbers)
        self._neighbour = (place.rank + 1) % place.world
        self._store: dist.Store | None = None
        self._over = threading.Event()
        self._silent_ticks = 0
        self._failure: str | None = None

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Meet the other ranks, guard the body, and wait until they have finished theirs."""
        with signals.watched_from_threads() as arrived:
            watch = threading.Thread(target=self._watch, args=(arrived,), daemon=True)
            watch.start()
            try:
                store = rendezvous.meet(self._place)
                # A connection serves one thread at a time, and the main thread may wait on it.
                self._store = store.clone()
                heartbeat = threading.Thread(target=self._beat, args=(store.clone(),), daemon=True)
                heartbeat.start()
                yield
                self._wait_for_the_others(self._store)
            finally:
                self._over.set()
                watch.join()
        heartbeat.join()

    def announce(self, cause: str) -> str | None:
        """Tell the others that this rank has failed. Returns an earlier failure of another rank."""
        own = f"Rank {self._place.rank}: {cause}"
        first = self._failure
        if self._store and not first:
            try:
                first = self._store.compare_set("failure", "", own).decode()
            except dist.DistError:
                first = "Rank 0 has ended."
        return None if first == own else first

    def _wait_for_the_others(self, store: dist.Store) -> None:
        counter = f"finished/{self._job}"
        store.add(counter, 1)
        with suppress(dist.DistError):  # the leader has seen the last one, and taken its store away
            while store.add(counter, 0) < self._place.world:
                if self._failure:
                    raise Refusal(self._failure)
                time.sleep(TICK_SECONDS / 10)

    def _beat(self, store: dist.Store) -> None:
        """Each rank listens only to the next, so that many ranks do not swamp the store."""
        last_count = 0
        try:
            while not self._over.wait(TICK_SECONDS):
                store.add(f"beats/{self._place.rank}", 1)
                count = store.add(f"beats/{self._neighbour}", 0)
                if count != last_count:
                    last_count = count
                    self._silent_ticks = 0
                if self._failure:  # the watch found the neighbour silent
                    store.compare_set("failure", "", self._failure)
                if store.check(["failure"]):
                    self._failure = store.get("failure").decode()
                    return
        except dist.DistError:
            self._failure = "Rank 0 has ended."

    def _watch(self, arrived: Callable[[], list[str]]) -> None:
        stop_signals: list[str] = []
        overdue_ticks = 0
        while not self._over.wait(TICK_SECONDS):
            stop_signals += arrived()
            if self._store:
                self._silent_ticks += 1
            if self._silent_ticks > SILENCE and not self._failure:
                self._failure = (
                    f"Rank {self._neighbour} has stopped answering. "
                    "It may have run out of memory, or its node may be lost."
                )
            if not (stop_signals or self._failure):
                continue
            overdue_ticks += 1
            may_still_save = signals.deferring and not self._failure
            if overdue_ticks > (GRACE_TO_SAVE if may_still_save else GRACE):
                signals.received.extend(stop_signals)
                self._abandon(signals.Interrupted() if stop_signals else Refusal(self._failure))
