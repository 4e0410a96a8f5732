"""Work done ahead in threads, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

if hasattr(os, "sched_getaffinity"):  # it knows which cores SLURM gave this job
    CORES = len(os.sched_getaffinity(0))
else:
    CORES = os.cpu_count() or 1


def prefetched(
    function: Callable[[A], B], items: Iterable[A], threads: int = min(CORES, 16)
) -> Iterator[B]:
    """`map`, in order. Executor.map would hold every result at once."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
