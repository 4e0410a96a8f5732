"""What the jobs of a sweep share, where they differ only in what comes after the sampling.

The predictions lie in a file without a name, which is gone when the process ends, however it does.
"""

import io
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch
from torch import Tensor

from uqrun.core.prediction import Prediction, mapped
from uqrun.data.dataset import Data
from uqrun.evaluation.loop import Predict
from uqrun.models.weights import State
from uqrun.storage.files import digest

AFTER_SAMPLING = ("calibration", "conformal", "risk", "false_alarms")  # the settings
BYTES_PER_SECOND = 500e6  # what is sampled faster than a disk would give it back is not kept
SHARE_OF_FREE_DISK = 1 / 4


@dataclass(frozen=True)
class _Entry:
    offset: int
    length: int
    outline: Prediction  # with empty tensors
    seconds: float  # that its sampling took


class _Shelf:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.states: dict[str, State] = {}
        self.entries: dict[str, _Entry] = {}
        self._file = TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._room = SHARE_OF_FREE_DISK * shutil.disk_usage(folder).free

    def put(self, key: str, prediction: Prediction, seconds: float) -> None:
        tensors: list[Tensor] = []

        def taken_out(tensor: Tensor) -> Tensor:
            tensors.append(tensor)
            return torch.empty(0)

        outline = mapped(taken_out, prediction)
        size = sum(tensor.nbytes for tensor in tensors)
        offset = self._file.seek(0, io.SEEK_END)
        if size > seconds * BYTES_PER_SECOND or offset + size > self._room:
            return
        content = io.BytesIO()
        torch.save(tensors, content)
        with suppress(OSError):  # a quota, say
            if self._file.write(content.getbuffer()) == content.tell():
                self.entries[key] = _Entry(offset, content.tell(), outline, seconds)

    def get(self, entry: _Entry, device: torch.device) -> Prediction:
        self._file.seek(entry.offset)
        content = io.BytesIO(self._file.read(entry.length))
        tensors = iter(torch.load(content, map_location="cpu", weights_only=True))
        return mapped(lambda _: next(tensors).to(device), entry.outline)


_shelf_in = cache(_Shelf)


class SharedWork:
    """One job's view of it."""

    def __init__(self, config: dict[str, Any], cache_dir: Path) -> None:
        self.seconds_saved = 0.0  # so that a job's cost does not depend on its place in the sweep
        self._settings = digest({key: config[key] for key in config if key not in AFTER_SAMPLING})
        self._shelf = _shelf_in(cache_dir.resolve())

    def fitted(self, predictor: str, data: Data, fit: Callable[[], State]) -> State:
        """`predictor` is its digest."""
        key = digest(self._settings, predictor, data.train.fingerprint, data.val.fingerprint)
        if key not in self._shelf.states:
            self._shelf.states[key] = fit()
        return self._shelf.states[key]

    def sampling_once(self, predictor: str, sample: Predict) -> Predict:
        def look_up_or_sample(images: Tensor) -> Prediction:
            key = digest(self._settings, predictor, images.cpu().numpy().tobytes())
            started = time.monotonic()
            if entry := self._shelf.entries.get(key):
                prediction = self._shelf.get(entry, images.device)
                self.seconds_saved += entry.seconds - (time.monotonic() - started)
                return prediction
            prediction = sample(images)
            prediction.confidence.cpu()  # which waits until a card has finished
            self._shelf.put(key, prediction, seconds=time.monotonic() - started)
            return prediction

        return look_up_or_sample
