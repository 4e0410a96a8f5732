"""Finding a data set's files, and fetching them when they are missing."""

import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from uqrun.errors import Refusal
from uqrun.storage import archives, disk
from uqrun.storage.files import locked, staged
lazy from uqrun.storage import hub, transfer

log = logging.getLogger(__name__)

UNPACKED = ".unpacked"  # marks a folder that came whole out of its archive, and counts its files


@dataclass(frozen=True)
class Directories:
    """Where data sets live, and where they are decoded to."""

    data_dir: Path
    cache_dir: Path

    def find(self, name: str) -> Path | None:
        for path in (self.data_dir / name, self._fallback_dir / name):
            if path.exists():
                return path
        return None

    def destination(self, name: str) -> Path:
        """Where a missing file or folder goes: into `data_dir`, unless that is read-only."""
        wanted = self.data_dir / name
        writable = os.access(disk.nearest_existing(wanted.parent), os.W_OK)
        return wanted if writable else self._fallback_dir / name

    def provide(self, name: str, make: Callable[[Path], object]) -> Path:
        """The file or folder `name`. If it is missing, one job makes it, and the others wait."""
        if path := self.find(name):
            return path
        path = self.destination(name)
        with locked(path.with_name(f".{path.name}.lock"), f"fetching {name}"):
            if not path.exists():
                make(path)
        return path

    def download(self, name: str, url: str, checksum: str | None) -> Path:
        def fetch(path: Path) -> None:
            transfer.download(transfer.Remote(url, checksum), path, self._by_hand(name))

        return self.provide(name, fetch)

    def download_from_hub(self, name: str, repo: str) -> Path:
        def fetch(path: Path) -> None:
            hub.download(repo, path.name, "dataset", path, self._by_hand(name))

        return self.provide(name, fetch)

    def unpacked(self, name: str, archive: Callable[[], Path]) -> Path:
        """The folder `name`, out of the archive if need be."""
        return self.provide(name, lambda path: _unpack(archive(), path))

    def _by_hand(self, name: str) -> str:
        return f"save it as {self.data_dir / name}"

    @property
    def _fallback_dir(self) -> Path:
        return self.cache_dir / "downloads"


def _unpack(archive: Path, folder: Path) -> None:
    """The archive may hold the folder itself, or only what is in it."""
    log.info("Unpacking %s", archive)
    with staged(folder) as partial:
        extracted = partial / ".extracted"
        extracted.mkdir(parents=True)
        archives.extract(archive, extracted)
        content = extracted / folder.name if (extracted / folder.name).is_dir() else extracted
        for path in content.iterdir():
            path.rename(partial / path.name)
        shutil.rmtree(extracted)
        (partial / UNPACKED).write_text(str(_count_files(partial)))


def _count_files(folder: Path) -> int:
    return sum(not name.startswith(".") for _, _, names in os.walk(folder) for name in names)


def require_whole(folder: Path, found: int, published: int) -> None:
    """Refuse a split with fewer images than the published one, unless its archive had no more."""
    if found >= published:
        return
    marker = folder / UNPACKED
    if marker.exists() and _count_files(folder) >= int(marker.read_text()):
        return
    raise Refusal(
        f"{folder} has {found} of its {published} images. Delete it and unpack it again, "
        "or set dataset.check_counts=false to use a part on purpose."
    )
