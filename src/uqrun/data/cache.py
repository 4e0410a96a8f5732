"""The decoded cache: uint8 images and int16 labels at the working size, written once and mapped from disk."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from uqrun.files import digest, locked, write_arrays
from uqrun.task import OOD, Task

# Raise this when the same files would be decoded differently. tests/test_cache.py notices that.
VERSION = 1
ABOUT = "about.txt"
FILES = ("images", "labels", "index.npz", ABOUT)


@dataclass
class Chunk:
    """Some decoded images, with the problems of any files that had to be left out."""

    names: list[str]
    images: np.ndarray  # [n, channels, H, W]
    labels: np.ndarray  # [n, *S]
    identities: list[int]  # equal for identical images, whatever the working size
    problems: list[str] = field(default_factory=list)


def checksum(*arrays: np.ndarray) -> int:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(array.tobytes())
    return int.from_bytes(hashed.digest()[:7], "big")


class Entry:
    """One cached group of images. `tally` has a column (image, label, rows) for each label in each image."""

    def __init__(self, folder: Path, task: Task) -> None:
        self.folder, self.task = folder, task
        with np.load(folder / "index.npz") as index:
            self.names, self.identities, self.contents = index["names"], index["identities"], index["contents"]
            self.tally, self.problems = index["tally"], list(index["problems"])
        count = len(self.names)
        self._layout: dict[str, tuple[np.dtype, tuple[int, ...]]] = {
            "images": (np.dtype(np.uint8), (count, task.channels, *task.size)),
            "labels": (np.dtype(np.int16), (count, *task.shape)),
        }
        self.sizes = {name: dtype.itemsize * int(np.prod(shape)) for name, (dtype, shape) in self._layout.items()}

    def is_whole(self) -> bool:
        """Clusters purge old files one by one, so an entry that was whole may not have stayed so."""
        paths = {self.folder / name: size for name, size in self.sizes.items()}
        return all(path.exists() and path.stat().st_size == size for path, size in paths.items())

    def read(self, name: str, rows: np.ndarray) -> np.ndarray:
        # Mapped anew for each read, so that pages read earlier do not count towards the job's memory.
        dtype, shape = self._layout[name]
        return np.asarray(np.memmap(self.folder / name, dtype, "r", shape=shape)[rows])


def bytes_per_image(task: Task) -> int:
    return task.channels * math.prod(task.size) + 2 * math.prod(task.shape)


def folder_for(cache_dir: Path, task: Task, files: Iterable[Path], how: object) -> Path:
    """The place of these files as they are now, decoded in the way that `how` describes."""
    stats = [(str(file.absolute()), *_stat(file)) for file in files]
    return cache_dir / digest(VERSION, stats, how, task.size, task.channels, task.segmentation)


def cached(folder: Path, task: Task, origin: object, decode: Callable[[], Iterable[Chunk]]) -> Entry:
    """The folder's entry, decoded first if need be. `origin` tells uqrun-cache where it is from."""
    if entry := open_entry(folder, task):
        return entry
    with locked(folder.with_suffix(".lock"), "decoding the same images"):
        if entry := open_entry(folder, task):
            return entry
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        try:
            about = "{} at {}x{}".format(origin, *task.size)
            (partial / ABOUT).write_text(about, encoding="utf-8", errors="backslashreplace")
            _write(partial, task, decode())
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return Entry(folder, task)


def _stat(file: Path) -> tuple[int, ...]:
    stat = file.stat() if file.exists() else file.lstat()  # a broken link is reported when it is decoded
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def open_entry(folder: Path, task: Task) -> Entry | None:
    with suppress(OSError):  # the entry may be absent, or another user's
        os.utime(folder)  # the time of its last use, which pruning goes by
    entry = Entry(folder, task) if (folder / "index.npz").exists() else None
    return entry if entry and entry.is_whole() and not entry.problems else None


def _write(folder: Path, task: Task, chunks: Iterable[Chunk]) -> None:
    index: dict[str, list] = {"names": [], "identities": [], "contents": [], "problems": []}
    tallies, kinds = [np.zeros((3, 0), np.int64)], len(task.classes) - OOD
    with (folder / "images").open("wb") as images, (folder / "labels").open("wb") as labels_file:
        for chunk in chunks:
            index["problems"] += chunk.problems
            if not chunk.names:
                continue
            labels = chunk.labels.astype(np.int16).reshape(len(chunk.names), -1)
            images.write(chunk.images.tobytes())
            labels_file.write(labels.tobytes())
            counts = np.bincount((np.arange(len(labels))[:, None] * kinds + (labels - OOD)).ravel())
            (found,) = counts.nonzero()
            tallies.append(np.stack([found // kinds + len(index["names"]), found % kinds + OOD, counts[found]]))
            index["names"] += chunk.names
            index["identities"] += chunk.identities
            index["contents"] += map(checksum, chunk.images, labels)
        for file in images, labels_file:
            file.flush()
            os.fsync(file.fileno())
    write_arrays(folder / "index.npz", {**index, "tally": np.concatenate(tallies, axis=1)})
