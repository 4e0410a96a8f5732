"""Work done ahead in threads, in bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

CORES = os.process_cpu_count() or 1  # it knows which cores SLURM gave this job


def prefetched[A, B](
    function: Callable[[A], B], items: Iterable[A], threads: int = min(CORES, 16)
) -> Iterator[B]:
    """`map`, in order, and only a few results ahead of its reader."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=threads)
