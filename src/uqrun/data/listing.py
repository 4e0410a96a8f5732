"""Finding image files."""

import logging
import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
MASK_SUFFIXES = IMAGE_SUFFIXES | {".txt"}


def normalised(text: str) -> str:
    """macOS stores accents decomposed; this spells them one way."""
    return unicodedata.normalize("NFC", text)


def name_of(path: Path, root: Path) -> str:
    return normalised(path.relative_to(root).as_posix())


def subfolders(folder: Path) -> dict[str, Path]:
    """By name, in order."""
    paths = (path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name))
    return dict(sorted((name_of(path, folder), path) for path in paths))


def find_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The files under a folder, in order. Those of other types are counted in the log."""
    if not folder.is_dir():
        return []
    wanted = []
    others = []
    for path in _walk(folder):
        if path.suffix.lower() in suffixes:
            wanted.append(path)
        else:
            others.append(path)
    if others:
        log.warning("Left out %d files of other types, such as %s", len(others), min(others))
    return sorted(wanted, key=lambda path: normalised(path.as_posix()))


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error  # by default os.walk passes over a folder that it cannot read

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not _is_clutter(name)]
        yield from (Path(parent, name) for name in names if not _is_clutter(name))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx")
