"""Finding image files, and pairing them with their masks."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from uqrun.data.sources import Item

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


@dataclass
class Pairing:
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # about the files that are left over


def pair(
    images: Iterable[Path], masks: Iterable[Path], key: Callable[[Path], str], root: Path
) -> Pairing:
    """An image and a mask pair if they, and no other file, have one key."""
    images_by_key = _grouped(images, key)
    masks_by_key = _grouped(masks, key)
    pairing = Pairing()
    for shared_key in images_by_key | masks_by_key:
        match images_by_key.get(shared_key, []), masks_by_key.get(shared_key, []):
            case [image], [mask]:
                pairing.items.append(Item(name_of(image, root), image, mask))
            case lone_images, []:
                pairing.problems += [f"{path}: it has no mask" for path in lone_images]
            case [], lone_masks:
                pairing.problems += [f"{path}: it has no image" for path in lone_masks]
            case its_images, its_masks:
                paths = ", ".join(map(str, [*its_images, *its_masks]))
                pairing.problems.append(f"{paths}: these share a name, so cannot be paired")
    return pairing


def _grouped(paths: Iterable[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups
