"""Listing the decoded cache, and removing what is no longer used."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from uqrun.data import cache, cache_entry

KEPT_FOR = timedelta(days=30)
ENTRY_NAME = re.compile(r"\.?[0-9a-f]{16}(\.partial)?")


@dataclass(frozen=True)
class Stored:
    """An entry of the cache, whole or left half written by a job that was killed."""

    folder: Path
    description: str
    bytes: int
    last_used: datetime

    @property
    def is_stale(self) -> bool:
        return datetime.now() - self.last_used > KEPT_FOR


def stored(cache_dir: Path) -> list[Stored]:
    """The most recently used first. Downloads, and whatever else the folder holds, are left out."""
    entries = [_describe(folder) for folder in cache_dir.glob("*") if _is_entry(folder)]
    return sorted(entries, key=lambda entry: entry.last_used, reverse=True)


def prune(cache_dir: Path) -> list[Stored]:
    """Returns what it removed."""
    removed = []
    for entry in stored(cache_dir):
        if not entry.is_stale:
            continue
        # A job that holds the lock is decoding these images again.
        key = entry.folder.name.removesuffix(".partial").removeprefix(".")
        with suppress(Timeout), FileLock(cache.lock_of(cache_dir / key), timeout=0):
            if _describe(entry.folder).is_stale:
                shutil.rmtree(entry.folder)
                removed.append(entry)
    return removed


def _is_entry(folder: Path) -> bool:
    if not ENTRY_NAME.fullmatch(folder.name) or not folder.is_dir() or folder.is_symlink():
        return False
    return all(
        file.name in cache_entry.FILES or file.suffix == ".partial" for file in folder.iterdir()
    )


def _describe(folder: Path) -> Stored:
    about = folder / cache_entry.ABOUT
    description = about.read_text(encoding="utf-8") if about.exists() else "not recorded"
    return Stored(
        folder=folder,
        description=f"unfinished: {description}" if folder.suffix else description,
        bytes=sum(file.stat().st_size for file in folder.iterdir()),
        last_used=datetime.fromtimestamp(folder.stat().st_mtime),
    )
