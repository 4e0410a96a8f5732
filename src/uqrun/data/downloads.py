"""Finding a data set's files, and fetching them when they are missing."""

import http.client
import logging
import os
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from uqrun.errors import Refusal
from uqrun.files import locked

log = logging.getLogger(__name__)

UNPACKED = ".unpacked"  # marks a folder that came whole out of its archive, and holds its number of files


@dataclass(frozen=True)
class Places:
    data_dir: Path
    cache_dir: Path

    def find(self, name: str) -> Path | None:
        return next((path for path in (self.data_dir / name, self._spare / name) if path.exists()), None)

    def provide(self, name: str, make: Callable[[Path], object]) -> Path:
        """The file or folder `name`. If it is missing, one job makes it in one step, in `data_dir` if it may."""
        if path := self.find(name):
            return path
        wanted = (self.data_dir / name).absolute()
        nearest = next(parent for parent in wanted.parents if parent.exists())
        path = wanted if os.access(nearest, os.W_OK) else self._spare / name
        with locked(path.with_name(f".{path.name}.lock"), f"fetching {name}"):
            if not path.exists():
                make(path)
        return path

    def download(self, name: str, url: str) -> Path:
        return self.provide(name, lambda path: _download(url, path, self.data_dir / name))

    def unpacked(self, name: str, archive: Callable[[], Path]) -> Path:
        """The folder `name`, out of the archive if need be."""
        return self.provide(name, lambda path: _unpack(archive(), path))

    @property
    def _spare(self) -> Path:
        return self.cache_dir / "downloads"


def _download(url: str, path: Path, by_hand: Path) -> None:
    # torchvision's downloader has no time limit, and takes a transfer that broke off for a whole one.
    log.info("Downloading %s", url)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with urllib.request.urlopen(url, timeout=8) as response, partial.open("wb") as file:
            with tqdm.wrapattr(file, "write", response.length, disable=None, leave=False) as counted:
                shutil.copyfileobj(response, counted)
            if response.length:
                raise OSError(f"the transfer broke off {response.length:,} bytes early")
        partial.rename(path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Refusal(f"Could not download {url} ({error}). Fetch it and save it as {by_hand}.") from error
    finally:
        partial.unlink(missing_ok=True)


def _unpack(archive: Path, folder: Path) -> None:
    log.info("Unpacking %s", archive)
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        if archive.suffix == ".zip":
            shutil.unpack_archive(archive, partial)
        else:
            shutil.unpack_archive(archive, partial, filter="data")
        content = partial / folder.name if (partial / folder.name).is_dir() else partial
        (content / UNPACKED).write_text(str(_count_files(content)))
        content.rename(folder)
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise Refusal(f"{archive} is damaged ({error}). Delete it and run again.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _count_files(folder: Path) -> int:
    return sum(not name.startswith(".") for _, _, names in os.walk(folder) for name in names)


def require_whole(folder: Path, found: int, published: int | None) -> None:
    """Refuse a folder that has lost files since it was unpacked, or has fewer images than the published split."""
    marker = folder / UNPACKED
    if published is None or found >= published or (marker.exists() and _count_files(folder) >= int(marker.read_text())):
        return
    raise Refusal(
        f"{folder} has {found} of its {published} images. Delete it and unpack it again, "
        "or set dataset.check_counts=false to use a part on purpose."
    )
