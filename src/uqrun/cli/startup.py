"""Importing torch quickly, and tuning the process for it. Only uqrun's own commands do this."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The options of glibc's mallopt.
M_MXFAST = 1
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


@contextmanager
def importing_torch() -> Iterator[None]:
    """The imports make a million objects that never become garbage, so the collector skips them."""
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
    """Otherwise a U-Net on the CPU spends a third of its time faulting the same pages in again."""
    library, _ = platform.libc_ver()
    if library == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_MXFAST, 0)  # or small freed blocks would keep the large ones apart
