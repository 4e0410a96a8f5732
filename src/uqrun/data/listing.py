"""Finding image files, and pairing them with their masks."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from uqrun.data.decoding import Item

log = logging.getLogger(__name__)

IMAGES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
MASKS = IMAGES | {".txt"}


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def name_of(path: Path, root: Path) -> str:
    """macOS stores accents decomposed; this spells them one way."""
    return unicodedata.normalize("NFC", path.relative_to(root).as_posix())


def subfolders(folder: Path) -> dict[str, Path]:
    found = {name_of(path, folder): path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name)}
    return dict(sorted(found.items()))


def _raise(error: OSError) -> None:
    raise error


def find(folder: Path, suffixes: Collection[str] = IMAGES) -> list[Path]:
    """The files under a folder, in order. Any other file, but for a system's own clutter, is named in the log."""
    found: list[Path] = []
    others: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True) if folder.is_dir() else ():
        folders[:] = [name for name in folders if not _is_clutter(name)]
        for path in (Path(parent, name) for name in names if not _is_clutter(name)):
            (found if path.suffix.lower() in suffixes else others).append(path)
    if others:
        log.warning("Left out %d files of other types, such as %s", len(others), min(others))
    return sorted(found, key=lambda path: unicodedata.normalize("NFC", path.as_posix()))


def pair(
    images: Iterable[Path], masks: Iterable[Path], key: Callable[[Path], str], root: Path
) -> tuple[list[Item], list[str]]:
    """The images whose key has exactly one mask, and a problem for each file that is left over."""
    groups: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate((images, masks)):
        for path in paths:
            groups[key(path)][side].append(path)
    items, problems = [], []
    for its_images, its_masks in groups.values():
        if len(its_images) == len(its_masks) == 1:
            items.append(Item(name_of(its_images[0], root), its_images[0], its_masks[0]))
        elif its_images and its_masks:
            problems.append(f"{', '.join(map(str, its_images + its_masks))}: these share a name, so cannot be paired")
        else:
            problems += [f"{path}: it has no {'mask' if its_images else 'image'}" for path in its_images + its_masks]
    return items, problems
