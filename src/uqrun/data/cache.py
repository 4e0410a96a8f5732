"""The decoded cache. A split is decoded once, and again when one of its files changes."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from uqrun.core.task import Task
from uqrun.data.cache_entry import ABOUT, INDEX, CacheEntry, bytes_per_image, write_entry
from uqrun.data.sources import Source
from uqrun.storage import disk
from uqrun.storage.files import DAMAGE, digest, locked, partial_of, staged, write_text

log = logging.getLogger(__name__)

# Raise this when the same files would be decoded differently. A test notices when they are.
VERSION = 2


class CachedSplit:
    """The place in the cache of a split's files as they are now."""

    def __init__(self, name: str, source: Source, task: Task, cache_dir: Path) -> None:
        self._source = source
        self._task = task
        files = [(str(file.absolute()), *_stamp(file)) for file in source.files]
        form = (
            task.size,
            task.channels,
            task.segmentation,
            task.keeps_masks_size,
            task.tiled,
            task.value_range,
            task.reads_as_0_1,
        )
        self.folder = cache_dir / digest(VERSION, name, files, source.settings, form)
        self._entry = self._open()

    @property
    def missing_bytes(self) -> int:
        if self._entry is not None:
            return 0
        return self._source.count * bytes_per_image(self._task)

    def load(self) -> CacheEntry:
        if self._entry is not None:
            return self._entry
        with locked(lock_of(self.folder), "decoding the same images"):
            decoded_meanwhile = self._open()
            return self._decode() if decoded_meanwhile is None else decoded_meanwhile

    def _open(self) -> CacheEntry | None:
        if not (self.folder / INDEX).exists():
            return None
        with suppress(OSError):  # the entry may be another user's
            os.utime(self.folder)  # the time of its last use, which pruning goes by
        with suppress(FileNotFoundError, *DAMAGE):
            entry = CacheEntry(self.folder, self._task, self._source.groups)
            if entry.is_whole():
                # A file may have been unreadable only for a moment.
                is_settled = self._source.skip_bad or not entry.unreadable
                return entry if is_settled else None
        log.warning("The cache entry %s is damaged; decoding it again", self.folder)
        return None

    def _decode(self) -> CacheEntry:
        height, width = self._task.size
        with staged(self.folder) as partial:
            write_text(partial / ABOUT, f"{self._source.origin} at {height}x{width}")
            write_entry(partial, self._task, self._source.decode(self._task))
        return CacheEntry(self.folder, self._task, self._source.groups)


def lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def require_room(splits: Iterable[CachedSplit], cache_dir: Path) -> None:
    """For all of a data set's splits together. What a job has begun on already has its room."""
    waiting = [split for split in splits if not partial_of(split.folder).exists()]
    needed = sum(split.missing_bytes for split in waiting)
    disk.require_room("Decoding", [disk.Need("cache_dir", cache_dir, needed)])


def _stamp(file: Path) -> tuple[int, ...]:
    if not file.exists():
        return ()  # it is reported on decoding
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
