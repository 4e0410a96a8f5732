"""Random numbers that follow from an image's own pixels, and from nothing else about its batch.

They are hashes, so they are also the same on every device.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache

import torch
from torch import Tensor

LOW_32_BITS = 0xFFFFFFFF
INPUT_STEPS = 16  # to a standard deviation


class ImageNoise:
    """For one batch of images. Each purpose has a stream of its own, which never repeats."""

    def __init__(self, images: Tensor, seed: object) -> None:
        self._images = images
        self.batch_size = len(images)
        self._seed = seed
        self._calls: dict[str, int] = {}

    @classmethod
    def of_inputs(cls, x: Tensor, seed: object) -> ImageNoise:
        """From the network's own inputs, rounded so that it matters not who normalised them."""
        return cls((x * INPUT_STEPS).round_().int(), seed)

    def uniform(self, shape: Sequence[int], purpose: str) -> Tensor:
        """In (0, 1). The first axis of `shape` runs over the images."""
        call = self._calls.get(purpose, 0)
        self._calls[purpose] = call + 1
        keys = _hash32(self.image_hashes ^ key_of(self._seed, purpose, call))
        return hashed_uniform(keys, count=math.prod(shape) // len(keys)).view(*shape)

    @cached_property
    def image_hashes(self) -> Tensor:
        pixels = self._images.reshape(len(self._images), -1)
        if pixels.is_floating_point():
            pixels = pixels.contiguous().view(torch.uint8)
        # A CUDA graph would go on reading a tensor that the cache had let go of.
        make_weights = _cached_pixel_weights if pixels.is_cpu else _pixel_weights
        weighted = pixels * make_weights(pixels.shape[1], pixels.device)
        return _hash32(weighted.sum(dim=1))


_current: ContextVar[ImageNoise | None] = ContextVar("image_noise", default=None)


@contextmanager
def drawing_from(noise: ImageNoise) -> Iterator[None]:
    """While a method draws, `uniform` and `normal` take their numbers from this."""
    token = _current.set(noise)
    try:
        yield
    finally:
        _current.reset(token)


def uniform(shape: Sequence[int], device: torch.device) -> Tensor:
    """torch.rand, for a method's `draws`. The first axis of `shape` runs over the images."""
    noise = _current.get()
    if noise is None or shape[0] % noise.batch_size:
        return torch.rand(*shape, device=device)
    return noise.uniform(shape, "draws")


def normal_like(x: Tensor) -> Tensor:
    """torch.randn_like, for a method's `draws`. The first axis of `x` runs over the images."""
    return to_normal(uniform(x.shape, x.device)).to(x.dtype)


def to_normal(uniform_values: Tensor) -> Tensor:
    return math.sqrt(2) * torch.erfinv(2 * uniform_values - 1)


def key_of(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big")


def hashed_uniform(keys: Tensor, count: int) -> Tensor:
    """[len(keys), count], in (0, 1)."""
    # Hashed first, so that keys which lie close together do not give overlapping runs.
    positions = _hash32(torch.arange(count, device=keys.device))
    top_23_bits = _hash32(keys.unsqueeze(1) ^ positions) >> 9  # as many as a float32 holds exactly
    return (top_23_bits + 0.5) / 2**23


def _pixel_weights(count: int, device: torch.device) -> Tensor:
    """Odd, so that no change of one pixel is lost, and small enough that no sum overflows."""
    return (_hash32(torch.arange(1, count + 1, device=device)) >> 6) | 1


_cached_pixel_weights = lru_cache(maxsize=2)(_pixel_weights)


def _hash32(x: Tensor) -> Tensor:
    """An integer hash of the xorshift-multiply kind, from the low 32 bits of int64 values."""
    x = x & LOW_32_BITS
    for _ in range(2):
        x ^= x >> 16
        x *= 0x45D9F3B
        x &= LOW_32_BITS
    x ^= x >> 16
    return x
