"""The files that `uqrun-predict` writes."""

import io
import itertools
import os
import time
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from uqrun.core.task import Task
from uqrun.data.images import displayable, resized_map
from uqrun.pipeline.saved_run import Predicted
from uqrun.report.overlays import PredictionMaps, prediction_picture
from uqrun.report.palette import class_colors
from uqrun.storage import run_folder
from uqrun.storage.files import staged, write_bytes, write_csv

TABLE = "predictions.csv"
CLASSES = "classes.csv"
MAPS = ".npz"
LABELS = "_label.png"
PICTURE = "_picture.png"
ENDINGS = (MAPS, LABELS, PICTURE)
LONGEST_STEM = 200  # bytes, which leaves room for an ending within a file system's 255
PALETTE_SIZE = 256


class PredictionWriter:
    def __init__(
        self, folder: Path, task: Task, names: dict[Path, str], *, shown_scores: list[str] | None
    ) -> None:
        """Without `shown_scores`, no picture is drawn."""
        self._folder = folder
        self._task = task
        self._stems = _distinct_stems(names)
        self._shown_scores = shown_scores
        self._lines: list[dict[str, object]] = []

    def add(self, predicted: Predicted) -> None:
        if not self._lines:
            self._clear_the_way()
        if self._task.segmentation:
            self._write_files(predicted)
        self._lines.append(self._line(predicted))

    def _stem_of(self, predicted: Predicted) -> str:
        assert predicted.path
        return self._stems[predicted.path]

    def _clear_the_way(self) -> None:
        """Set aside what would be overwritten, be it the user's or an earlier command's."""
        names = [TABLE, CLASSES]
        if self._task.segmentation:
            names += [stem + ending for stem in self._stems.values() for ending in ENDINGS]
        run_folder.set_aside(self._folder, time.strftime("%Y-%m-%d_%H-%M-%S"), names)

    def _write_files(self, predicted: Predicted) -> None:
        stem = self._folder / self._stem_of(predicted)
        _write_maps(predicted, Path(f"{stem}{MAPS}"))
        _write_labels(predicted, self._task, Path(f"{stem}{LABELS}"))
        if self._shown_scores is not None:
            picture = prediction_picture(self._task, _maps_to_show(predicted, self._shown_scores))
            _write_image(picture, Path(f"{stem}{PICTURE}"))

    def finish(self) -> None:
        if not self._lines:
            return
        table = self._folder / TABLE
        header = list(self._lines[0])
        write_csv(table, [header, *(list(line.values()) for line in self._lines)])
        write_csv(self._folder / CLASSES, [("label", "class"), *enumerate(self._task.classes)])
        print(f"Predicted {len(self._lines):,} of {len(self._stems):,} images: {table}")

    def _line(self, predicted: Predicted) -> dict[str, object]:
        """For a mask, the label is the commonest one and the numbers are means over the pixels."""
        classes = self._task.classes
        decided = predicted.as_scored
        commonest = np.bincount(decided.label.ravel()).argmax()
        line: dict[str, object] = {"file": str(predicted.path), "label": classes[commonest]}
        for name, values in {"confidence": predicted.confidence, **predicted.scores}.items():
            line[name] = float(f"{values.mean(dtype=np.float64):.7g}")
        if self._task.segmentation:
            line["accepted_share"] = round(float(decided.accept.mean()), 6)
            if decided.unknown is not None:
                line["unknown_share"] = round(float(decided.unknown.mean()), 6)
            line["output"] = self._stem_of(predicted)
            return line
        if decided.set is not None:
            line["set"] = "|".join(classes[label] for label in np.flatnonzero(decided.set))
        if decided.unknown is not None:
            line["unknown"] = "true" if decided.unknown else "false"
        line["decision"] = "accept" if decided.accept else "abstain"
        return line


def _distinct_stems(names: dict[Path, str]) -> dict[Path, str]:
    """Each name without its suffix, numbered where two would collide, even by case alone."""
    stems = {}
    taken = set()
    for path, name in names.items():
        plain = _shortened(name.rpartition(".")[0] or name)
        numbered = (f"{plain}_{number}" for number in itertools.count(2))
        stem = next(s for s in itertools.chain([plain], numbered) if s.casefold() not in taken)
        taken.add(stem.casefold())
        stems[path] = stem
    return stems


def _shortened(stem: str) -> str:
    folder, slash, name = stem.rpartition("/")
    while len(os.fsencode(name)) > LONGEST_STEM:
        name = name[:-1]
    return folder + slash + name


def _write_maps(predicted: Predicted, path: Path) -> None:
    decided = {name: one for name, one in predicted.as_scored._asdict().items() if one is not None}
    maps = {**decided, "confidence": predicted.confidence, **predicted.scores}
    # Only the repeats of an enlarged map pay for a thorough search. Else it takes most of the time.
    level = 1 if predicted.confidence.shape == tuple(predicted.size) else 6
    with (
        staged(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive,
    ):
        for name, values in maps.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _write_enlarged(file, values, predicted.size)


def _write_enlarged(file: IO[bytes], values: np.ndarray, size: tuple[int, int]) -> None:
    """As a .npy file, one plane at a time: a photo's sets can take gigabytes."""
    header = {
        "descr": values.dtype.str,
        "fortran_order": False,
        "shape": (*values.shape[:-2], *size),
    }
    np.lib.format.write_array_header_1_0(file, header)
    for plane in values.reshape(-1, *values.shape[-2:]):
        file.write(resized_map(plane, size).tobytes())


def _write_labels(predicted: Predicted, task: Task, path: Path) -> None:
    labels = resized_map(predicted.as_scored.label, predicted.size)
    if len(task.classes) <= PALETTE_SIZE:
        image = Image.fromarray(labels.astype(np.uint8))
        image.putpalette(class_colors(task).tobytes())
    else:
        image = Image.fromarray(labels.astype(np.uint16))
    _write_image(image, path)


def _write_image(image: Image.Image, path: Path) -> None:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    write_bytes(path, content.getbuffer())


def _maps_to_show(predicted: Predicted, scores: list[str]) -> PredictionMaps:
    return PredictionMaps(
        size=predicted.size,
        image=displayable(predicted.image),
        label=predicted.as_scored.label,
        confidence=predicted.confidence,
        accept=predicted.as_scored.accept,
        unknown=predicted.as_scored.unknown,
        scores={name: predicted.scores[name] for name in scores},
    )
