"""Generated street scenes, with ambiguous borders. `ood` has objects that training never shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from pydantic import PositiveInt

from uqrun.core.task import OOD, Color
from uqrun.data.directories import Directories
from uqrun.data.readers.base import Description, Listing
from uqrun.data.readers.holding_out import HoldingOut
from uqrun.data.sources import Arrays, ImageArrays

CLASSES = {
    "sky": (120, 170, 225),
    "grass": (105, 150, 80),
    "road": (95, 95, 105),
    "building": (165, 135, 115),
    "tree": (50, 105, 60),
    "car": (150, 55, 70),
}
SKY, GRASS, ROAD, BUILDING, TREE, CAR = range(len(CLASSES))
COLORS = list(CLASSES.values())
UNKNOWN_COLORS = [(245, 215, 40), (240, 240, 240), (230, 60, 220)]
WIDTH = 128
HEIGHT = 64


@dataclass(kw_only=True)
class ToyRoads(HoldingOut):
    images: PositiveInt  # in the training split; each other split has a quarter as many
    split_seed: int

    def describe(self) -> Description:
        note = "toy_roads is synthetic: its results say nothing about real streets."
        return self.described(list(CLASSES), COLORS, note)

    def list_splits(self, directories: Directories) -> Listing:
        listing = Listing()
        labels = list(self.new_labels(list(CLASSES)).values())
        for number, split in enumerate(("train", "val", "test", "ood")):
            count = self.images if split == "train" else max(2, self.images // 4)
            seed = (self.split_seed, number)
            listing.sources[split] = Arrays(
                origin=f"toy_roads ({split})",
                read=partial(_generate, split, count, seed, labels),
                settings=("toy_roads", count, seed, labels),
            )
        return listing


def _generate(
    split: str, count: int, seed: tuple[int, int], labels: list[int]
) -> Iterator[ImageArrays]:
    random = np.random.RandomState(seed)
    for number in range(count):
        scene = _Scene(random)
        scene.paint_street()
        scene.paint_unknown_objects(count=2 if split == "ood" else 0)
        painted = np.asarray(scene.mask)
        mask = np.where(painted == OOD, OOD, np.take(labels, painted))
        yield ImageArrays([f"{split}/{number:04d}"], scene.photograph()[None], mask[None])


class _Scene:
    def __init__(self, random: np.random.RandomState) -> None:
        self.random = random
        self.image = Image.new("RGB", (WIDTH, HEIGHT))
        self.mask = Image.new("I", (WIDTH, HEIGHT))
        self.horizon = random.uniform(22, 34)
        self.road_centre = random.uniform(45, 83)

    def paint_street(self) -> None:
        uniform = self.random.uniform
        horizon = self.horizon
        centre = self.road_centre
        self._paint("rectangle", [-WIDTH, 0, WIDTH, HEIGHT], SKY, exact=True)
        self._paint("rectangle", [-WIDTH, horizon, WIDTH, HEIGHT], GRASS, exact=True)
        far_end = [centre - 4, horizon, centre + 4, horizon]
        near_end = [uniform(100, 150), 70, uniform(-22, 28), 70]
        self._paint("polygon", far_end + near_end, ROAD)

        for left in uniform(-10, WIDTH, size=self.random.randint(2, 5)):
            roof = horizon - uniform(8, 22)
            right = left + uniform(10, 24)
            self._paint("rectangle", [left, roof, right, horizon + 2], BUILDING)

        trees = uniform(0, WIDTH, size=self.random.randint(2, 5))
        for x, radius in zip(trees, uniform(4, 9, size=4)):
            self._paint(
                "ellipse", [x - radius, horizon - 2 * radius, x + radius, horizon + 4], TREE
            )

        for nearness in np.sort(uniform(6, 28, size=self.random.randint(1, 4))):
            x = centre + uniform(-1, 1) * nearness
            y = horizon + nearness
            half_width = 3 + nearness / 3
            self._paint("rectangle", [x - half_width, y - half_width, x + half_width, y], CAR)

    def paint_unknown_objects(self, count: int) -> None:
        xs = self.random.uniform(20, 108, size=count)
        ys = self.random.uniform(self.horizon + 14, HEIGHT, size=2)
        for x, y in zip(xs, ys):
            color = UNKNOWN_COLORS[self.random.randint(len(UNKNOWN_COLORS))]
            self._paint("polygon", [x - 8, y, x + 8, y, x, y - 16], OOD, color=color)

    def photograph(self) -> np.ndarray:
        """The painting, blurred, lit and grainy."""
        blurred = self.image.filter(ImageFilter.GaussianBlur(self.random.uniform(0.5, 1.3)))
        lit = np.asarray(blurred) * self.random.uniform(0.7, 1.15)
        grainy = lit + self.random.normal(0, 7, size=lit.shape)
        return grainy.clip(0, 255).astype(np.uint8)

    def _paint(
        self,
        shape: str,
        points: Sequence[float],
        label: int,
        *,
        color: Color | None = None,
        exact: bool = False,
    ) -> None:
        """`points` alternate x and y. Unless `exact`, the mask is a little off, as outlines are."""
        shade = (color or COLORS[label]) + self.random.normal(0, 12, size=3)
        fill = tuple(shade.clip(0, 255).astype(int))
        getattr(ImageDraw.Draw(self.image), shape)(points, fill=fill)
        slip = np.tile(self.random.normal(0, 0.7, size=2), len(points) // 2)
        outline = points if exact else list(points + slip)
        getattr(ImageDraw.Draw(self.mask), shape)(outline, fill=label)
