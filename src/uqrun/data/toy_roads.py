"""A generated street data set. Its borders are ambiguous, and its `ood` set has objects that training never shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from pydantic import PositiveInt

from uqrun.data.cache import Chunk, cached, checksum, folder_for
from uqrun.data.decoding import resized, resized_map
from uqrun.data.downloads import Places
from uqrun.data.image_set import ImageSet
from uqrun.data.source import Found, Source
from uqrun.task import OOD, Task

CLASSES = {
    "sky": (120, 170, 225),
    "grass": (105, 150, 80),
    "road": (95, 95, 105),
    "building": (165, 135, 115),
    "tree": (50, 105, 60),
    "car": (150, 55, 70),
}
SKY, GRASS, ROAD, BUILDING, TREE, CAR = range(6)
WIDTH, HEIGHT = 128, 64


@dataclass(kw_only=True)
class ToyRoads(Source):
    """`images` is the size of the training split. The other splits are a quarter of it."""

    images: PositiveInt = 256

    def task(self) -> Task:
        note = "toy_roads is synthetic: its figures say nothing about real streets."
        return self.describe(list(CLASSES), segmentation=True, colors=tuple(CLASSES.values()), note=note)

    def read(self, task: Task, places: Places) -> Found:
        found = Found()
        for number, name in enumerate(("train", "val", "test", "ood")):
            count, seed = self.images if name == "train" else max(2, self.images // 4), (self.split_seed, number)
            scenes = partial(_scenes, name, count, seed, task)
            folder = folder_for(places.cache_dir, task, [], how=(name, count, seed))
            found.sets[name] = ImageSet.whole(cached(folder, task, f"toy_roads/{name}", scenes))
        return found


def _scenes(name: str, count: int, seed: tuple[int, int], task: Task) -> Iterator[Chunk]:
    random = np.random.RandomState(seed)
    for number in range(count):
        image, mask = _scene(random, with_unknown=name == "ood")
        pixels = resized(image.convert("RGB" if task.channels == 3 else "L"), task.size)
        yield Chunk([f"{name}/{number:04d}"], pixels[None], resized_map(mask, task.size)[None], [checksum(mask)])


def _scene(random: np.random.RandomState, with_unknown: bool) -> tuple[Image.Image, np.ndarray]:
    image, mask = Image.new("RGB", (WIDTH, HEIGHT)), Image.new("I", (WIDTH, HEIGHT))
    colors, uniform = list(CLASSES.values()), random.uniform

    def paint(shape: str, points: list[float], label: int, color: tuple[int, ...] | None = None) -> None:
        shade = np.clip((color or colors[label]) + random.normal(0, 12, 3), 0, 255).astype(int)
        getattr(ImageDraw.Draw(image), shape)(points, fill=tuple(shade))
        # The mask is a little off the picture, as a drawn outline would be.
        offset = np.tile(random.normal(0, 0.7, 2), len(points) // 2) * (points[0] > -WIDTH)
        getattr(ImageDraw.Draw(mask), shape)(list(points + offset), fill=label)

    horizon, centre = uniform(22, 34), uniform(45, 83)
    paint("rectangle", [-WIDTH, 0, WIDTH, HEIGHT], SKY)
    paint("rectangle", [-WIDTH, horizon, WIDTH, HEIGHT], GRASS)
    paint("polygon", [centre - 4, horizon, centre + 4, horizon, uniform(100, 150), 70, uniform(-22, 28), 70], ROAD)
    for x in uniform(-10, WIDTH, random.randint(2, 5)):
        paint("rectangle", [x, horizon - uniform(8, 22), x + uniform(10, 24), horizon + 2], BUILDING)
    for x, radius in zip(uniform(0, WIDTH, random.randint(2, 5)), uniform(4, 9, 4)):
        paint("ellipse", [x - radius, horizon - 2 * radius, x + radius, horizon + 4], TREE)
    for depth in np.sort(uniform(6, 28, random.randint(1, 4))):
        x, y, half = centre + uniform(-1, 1) * depth, horizon + depth, 3 + depth / 3
        paint("rectangle", [x - half, y - half, x + half, y], CAR)
    for x, y in zip(uniform(20, 108, 2 * with_unknown), uniform(horizon + 14, HEIGHT, 2)):
        bright = [(245, 215, 40), (240, 240, 240), (230, 60, 220)][random.randint(3)]
        paint("polygon", [x - 8, y, x + 8, y, x, y - 16], OOD, bright)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(uniform(0.5, 1.3)))) * uniform(0.7, 1.15)
    noisy = np.clip(pixels + random.normal(0, 7, pixels.shape), 0, 255).astype(np.uint8)
    return Image.fromarray(noisy), np.asarray(mask)
