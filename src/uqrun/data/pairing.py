"""Pairing images with their masks, by name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from uqrun.data.layout import Folders
from uqrun.data.listing import MASK_SUFFIXES, find_files, name_of, subfolders
from uqrun.data.sources import Item
from uqrun.errors import Refusal

PHOTO_SUFFIXES = (".jpg", ".jpeg")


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


def pair_folders(folders: Folders, root: Path, ending: str | None) -> Pairing:
    """A mask pairs with the image whose stem starts its name.

    `ending` is that of the masks' stems, where they lie beside their images.
    """
    if folders.images == folders.masks:
        images, masks = _tell_apart(folders.images, ending)
    else:
        images, masks = find_files(folders.images), find_files(folders.masks, MASK_SUFFIXES)
    keys = {image: _stem(image, folders.images) for image in images}
    stems = set(keys.values())
    for mask in masks:
        stem = _stem(mask, folders.masks)
        keys[mask] = next((start for start in _starts(stem) if start in stems), stem)

    pairing = pair(images, masks, keys.__getitem__, root)
    if pairing.problems and not pairing.items:
        raise Refusal(
            f"No image in {folders.images} pairs with one mask in {folders.masks}. A mask's name "
            "must start with its image's; dataset.images and dataset.masks name other folders. "
            f"For one, {pairing.problems[0]}."
        )
    return pairing


def _tell_apart(folder: Path, ending: str | None) -> tuple[list[Path], list[Path]]:
    """The images and the masks of one folder."""
    ood = [path for name, path in subfolders(folder).items() if name.lower() == "ood"]
    stems = {
        file: _stem(file, folder)
        for file in find_files(folder)
        if not any(file.is_relative_to(other) for other in ood)
    }
    endings = _mask_endings(set(stems.values()))
    if len(endings) > 1 and not ending:
        raise Refusal(
            f"The masks of {folder} could be the files that end in any of {', '.join(endings)}. "
            "Set dataset.masks to one of these."
        )
    if chosen := ending or next(iter(endings), None):
        images = [file for file, stem in stems.items() if not stem.endswith((chosen, *endings))]
        return images, [file for file, stem in stems.items() if stem.endswith(chosen)]

    photos = [file for file in stems if file.suffix.lower() in PHOTO_SUFFIXES]
    if stems and len(photos) in (0, len(stems)):
        present = ", ".join(subfolders(folder)) or "none"
        raise Refusal(
            f"{folder} needs the folders images and masks, or masks beside their images. "
            f"Its folders are: {present}. dataset.images and dataset.masks name others."
        )
    return photos, [file for file in stems if file.suffix.lower() not in PHOTO_SUFFIXES]


def _mask_endings(stems: Collection[str]) -> list[str]:
    """What turns most images' stems into those of other files."""
    counts = Counter(
        stem.removeprefix(start)
        for stem in stems
        for start in _starts(stem)
        if start != stem and start in stems
    )
    most = max(counts.values(), default=0)
    is_common = 4 * most >= len(stems)
    return sorted(ending for ending, count in counts.items() if is_common and count > 0.8 * most)


def _stem(file: Path, folder: Path) -> str:
    return name_of(file.with_suffix(""), folder)


def _starts(stem: str) -> Iterator[str]:
    """From the longest. None ends inside a number, so that 10_mask is never the mask of 1."""
    for length in range(len(stem), stem.rfind("/") + 1, -1):
        is_inside_a_number = length < len(stem) and stem[length - 1 : length + 1].isdigit()
        if not is_inside_a_number:
            yield stem[:length]


def _grouped(paths: Iterable[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups
