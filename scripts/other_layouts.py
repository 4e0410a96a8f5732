"""Generated data for timing the readers. Each function returns the path that uqrun is given."""

import json
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

SIZE = (241, 317)


def _write_photo(path: Path, size: tuple[int, int], random: np.random.RandomState) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = Image.fromarray(random.randint(0, 256, (9, 12, 3), np.uint8))
    coarse.resize(size[::-1]).save(path)


def write_manifest(folder: Path, count: int, size: tuple[int, int]) -> Path:
    random = np.random.RandomState(0)
    lines = ["image,label"]
    for number in range(count):
        _write_photo(folder / f"{number}.jpg", size, random)
        lines.append(f"{number}.jpg,class_{number % 7}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def write_coco(folder: Path, count: int) -> Path:
    random = np.random.RandomState(0)
    height, width = SIZE
    content: dict[str, list] = {"images": [], "annotations": []}
    content["categories"] = [{"id": number, "name": f"class_{number}"} for number in range(7)]
    for number in range(count):
        name = f"{number}.jpg"
        _write_photo(folder / "train" / name, SIZE, random)
        content["images"].append(
            {"id": number, "file_name": name, "height": height, "width": width}
        )
        for category in range(7):
            polygon = random.randint(height, size=12).tolist()
            shape = {"image_id": number, "category_id": category, "segmentation": [polygon]}
            content["annotations"].append(shape)
    (folder / "train/_annotations.coco.json").write_text(json.dumps(content))
    return folder


def write_bands(folder: Path, count: int) -> Path:
    random = np.random.RandomState(0)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        bands = random.randint(0, 4096, (13, *SIZE), np.uint16)
        path = folder / f"images/{number}.tif"
        tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="separate")
        mask = (bands[0] > 2048).astype(np.uint8)
        Image.fromarray(mask).save(folder / f"masks/{number}.png")
    return folder


def write_large_image(path: Path, side: int) -> Path:
    """With 13 bands of 16 bits, written one at a time."""
    band = np.random.RandomState(0).randint(0, 4096, (side, side), np.uint16)
    tifffile.imwrite(
        path,
        (np.roll(band, number, axis=0) for number in range(13)),
        shape=(13, side, side),
        dtype=np.uint16,
        photometric="minisblack",
        planarconfig="separate",
    )
    return path
