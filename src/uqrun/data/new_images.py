"""Unlabelled images for prediction, which are read as they are needed and never cached."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uqrun.core.pieces import Piece, in_pieces, padded, tiles
from uqrun.core.task import Task
from uqrun.data.images import UNREADABLE
from uqrun.data.listing import find_files, name_of
from uqrun.data.pictures import Picture, picture_of, read_picture
from uqrun.data.prefetch import prefetched
from uqrun.errors import Refusal


def list_images(inputs: str | Path | Iterable[str | Path]) -> dict[Path, str]:
    """Each image file, with its name within the folder that it was found under."""
    if isinstance(inputs, str | Path):
        inputs = [inputs]
    names: dict[Path, str] = {}
    for path in map(Path, inputs):
        if not path.exists():
            raise Refusal(f"There is no file or folder {path}.")
        if not path.is_dir():
            names[path] = path.name
        elif files := find_files(path):
            names |= {file: name_of(file, path) for file in files}
        else:
            raise Refusal(f"{path} holds no JPEG, PNG, BMP, TIFF or WebP image.")
    return names


@dataclass(frozen=True)
class Held:
    """An image in memory, at this position among the caller's inputs."""

    position: int
    image: Image.Image | np.ndarray

    def __str__(self) -> str:
        return f"input {self.position}"


NewImage = Path | Held


def listed_in_order(inputs: Any) -> list[NewImage]:
    """From files, folders, PIL images, arrays or tensors: one, or any number of them."""
    is_array = isinstance(inputs, np.ndarray | Tensor)
    if isinstance(inputs, str | Path | Image.Image) or (is_array and inputs.ndim < 4):
        inputs = [inputs]
    images: list[NewImage] = []
    for position, one in enumerate(inputs):
        if isinstance(one, str | Path):
            images += list_images(one)
        elif isinstance(one, Tensor):
            images.append(Held(position, one.detach().cpu().numpy()))
        else:
            images.append(Held(position, one if isinstance(one, Image.Image) else np.asarray(one)))
    return images


@dataclass(frozen=True)
class ImageFile:
    source: NewImage
    size: tuple[int, int]  # its own height and width
    pixels: np.ndarray  # [channels, H, W], at the working size


@dataclass(frozen=True)
class FileBatch:
    files: list[ImageFile]
    images: Tensor


@dataclass(frozen=True)
class TileBatch:
    piece: Piece
    images: Tensor


@dataclass
class NewImages:
    sources: list[NewImage]
    task: Task
    problems: list[str] = field(default_factory=list)  # those of the files that were left out

    def batches(self, size: int, device: torch.device) -> Iterator[FileBatch]:
        for files in prefetched(self._read, batched(self.sources, size)):
            if files:
                pixels = np.array([file.pixels for file in files])
                yield FileBatch(files, torch.from_numpy(pixels).to(device))

    def tile_batches(
        self, source: NewImage, size: int, device: torch.device
    ) -> Iterator[TileBatch]:
        """Of one image. There are none if it cannot be read."""
        picture = self._picture(source)
        if picture is None:
            return
        tile = self.task.size

        def load(piece: Piece) -> TileBatch:
            pixels = [padded(picture.window(window, tile), tile) for window in piece.windows]
            return TileBatch(piece, torch.from_numpy(np.array(pixels)))

        pieces = in_pieces(picture.size, tiles(picture.size, tile), at_once=size)
        for batch in prefetched(load, pieces, threads=2):
            yield TileBatch(batch.piece, batch.images.to(device))

    def _read(self, sources: Iterable[NewImage]) -> list[ImageFile]:
        pictures = ((source, self._picture(source)) for source in sources)
        return [
            ImageFile(source, picture.size, picture.resized(self.task.size))
            for source, picture in pictures
            if picture
        ]

    def _picture(self, source: NewImage) -> Picture | None:
        try:
            if isinstance(source, Held):
                return picture_of(source.image, self.task)
            return read_picture(source, self.task)
        except UNREADABLE as error:
            self.problems.append(f"{source}: {error}")
            return None
