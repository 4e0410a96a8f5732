"""Directories on the disk, and checking for room before hours of work that would fill it."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from uqrun.errors import Refusal


class Need(NamedTuple):
    setting: str  # the one that moves the folder
    folder: Path
    bytes: int


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def nearest_existing(path: Path) -> Path:
    path = path.absolute()
    return next(place for place in (path, *path.parents) if place.exists())


def format_size(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.1f} MB"


def require_room(purpose: str, needs: Iterable[Need]) -> None:
    """Folders that share a disk must fit on it together."""
    by_disk: dict[int, list[Need]] = defaultdict(list)
    for need in needs:
        if need.bytes:
            by_disk[nearest_existing(need.folder).stat().st_dev].append(need)
    for sharing in by_disk.values():
        free = shutil.disk_usage(nearest_existing(sharing[0].folder)).free
        if sum(need.bytes for need in sharing) > free:
            wanted = " and ".join(f"{format_size(need.bytes)} in {need.folder}" for need in sharing)
            settings = " or ".join(need.setting for need in sharing)
            raise Refusal(
                f"{purpose} needs {wanted}, but that disk has {format_size(free)} free. "
                f"Set {settings} to a folder on a larger one, or make room; see uqrun-cache."
            )
