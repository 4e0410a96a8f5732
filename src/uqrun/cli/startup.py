"""Importing torch quickly, and tuning the process for it. Only uqrun's own commands do this."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The options of glibc's mallopt.
M_MXFAST = 1
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

LARGEST_KEPT_BLOCK = 2**25  # keeping larger ones fragments the heap, to twice a U-Net's memory


@contextmanager
def importing_torch() -> Iterator[None]:
    """The imports make a million objects that never become garbage, so the collector skips them."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for large tensors: fewer faults
    modules_before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:  # not in the later jobs of a sweep
            gc.freeze()
        gc.enable()
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Otherwise each step on the CPU faults the same pages in again."""
    library, _ = platform.libc_ver()
    if library == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)
        libc.mallopt(M_MXFAST, 0)  # or small freed blocks would keep the large ones apart
