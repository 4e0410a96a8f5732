"""Unlabelled image files for prediction, which are read as they are needed and never cached."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from uqrun.core.pieces import Piece, in_pieces, padded, tiles
from uqrun.core.task import Task
from uqrun.data.images import UNREADABLE
from uqrun.data.listing import find_files, name_of
from uqrun.data.pictures import Picture, read_picture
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
class ImageFile:
    path: Path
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
    paths: list[Path]
    task: Task
    problems: list[str] = field(default_factory=list)  # those of the files that were left out

    def batches(self, size: int, device: torch.device) -> Iterator[FileBatch]:
        starts = range(0, len(self.paths), size)
        groups = (self.paths[start : start + size] for start in starts)
        for files in prefetched(self._read, groups):
            if files:
                pixels = np.array([file.pixels for file in files])
                yield FileBatch(files, torch.from_numpy(pixels).to(device))

    def tile_batches(self, path: Path, size: int, device: torch.device) -> Iterator[TileBatch]:
        """Of one file. There are none if it cannot be read."""
        picture = self._picture(path)
        if picture is None:
            return
        tile = self.task.size

        def load(piece: Piece) -> TileBatch:
            pixels = [padded(picture.window(window, tile), tile) for window in piece.windows]
            return TileBatch(piece, torch.from_numpy(np.array(pixels)))

        pieces = in_pieces(picture.size, tiles(picture.size, tile), at_once=size)
        for batch in prefetched(load, pieces, threads=2):
            yield TileBatch(batch.piece, batch.images.to(device))

    def _read(self, paths: list[Path]) -> list[ImageFile]:
        pictures = ((path, self._picture(path)) for path in paths)
        return [
            ImageFile(path, picture.size, picture.resized(self.task.size))
            for path, picture in pictures
            if picture
        ]

    def _picture(self, path: Path) -> Picture | None:
        try:
            return read_picture(path, self.task)
        except UNREADABLE as error:
            self.problems.append(f"{path}: {error}")
            return None
