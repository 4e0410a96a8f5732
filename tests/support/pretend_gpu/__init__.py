"""A pretend GPU, so that uqrun's CUDA branches run on a machine that has none.

Its tensors say that they are on CUDA and keep their values on the CPU. It enforces CUDA's rules
for placement, autocast and graphs. It cannot show missing kernels, cuDNN, rounding, races between
streams, the size of memory, NCCL or speed.

`install` cannot be undone, so tests marked `gpu` each run in a process of their own.
"""

from pretend_gpu.card import card
from pretend_gpu.patches import install

__all__ = ["card", "install"]
