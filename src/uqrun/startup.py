"""Importing torch quickly, and tuning the process for it. For uqrun's own commands, never for a caller's process."""

import ctypes
import gc
import importlib
import platform
from functools import cache


@cache
def load_torch() -> None:
    gc.disable()  # the imports make a million objects that never become garbage
    try:
        importlib.import_module("torchmetrics")  # which brings torch and torchvision
    finally:
        gc.freeze()
        gc.enable()
    # Otherwise glibc hands each large tensor back to the system, and a U-Net on the CPU spends over a third of its
    # time faulting the same pages in again.
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)
