"""The files that `uqrun-predict` writes."""

import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from uqrun.core.task import Task
from uqrun.data.images import resized_map
from uqrun.pipeline.saved_run import Predicted
from uqrun.storage.files import write_arrays, write_bytes, write_csv

PICTURE_SIDE = 512
PALETTE_SIZE = 256


class PredictionWriter:
    def __init__(self, folder: Path, task: Task, names: dict[Path, str], *, pictures: bool) -> None:
        self._folder = folder
        self._task = task
        self._stems = _distinct_stems(names)
        self._pictures = pictures
        self._lines: list[dict[str, object]] = []

    def add(self, predicted: Predicted) -> None:
        self._lines.append(self._line(predicted))
        if not self._task.segmentation:
            return
        stem = self._folder / self._stems[predicted.path]
        _write_maps(predicted, Path(f"{stem}.npz"))
        _write_labels(predicted, self._task, Path(f"{stem}_label.png"))
        if self._pictures:
            _write_picture(predicted, self._task, Path(f"{stem}_picture.png"))

    def finish(self) -> None:
        if not self._lines:
            return
        table = self._folder / "predictions.csv"
        header = list(self._lines[0])
        write_csv(table, [header, *(list(line.values()) for line in self._lines)])
        write_csv(
            self._folder / "classes.csv", [("label", "class"), *enumerate(self._task.classes)]
        )
        print(f"Predicted {len(self._lines):,} of {len(self._stems):,} images: {table}")

    def _line(self, predicted: Predicted) -> dict[str, object]:
        """For a mask, the label is the commonest one and the numbers are means over the pixels."""
        classes = self._task.classes
        commonest = np.bincount(predicted.label.ravel()).argmax()
        line: dict[str, object] = {"file": str(predicted.path), "label": classes[commonest]}
        for name, values in {"confidence": predicted.confidence, **predicted.scores}.items():
            line[name] = float(f"{values.mean(dtype=np.float64):.7g}")
        if self._task.segmentation:
            line["accepted_share"] = round(float(predicted.accept.mean()), 6)
            line["output"] = self._stems[predicted.path]
            return line
        if predicted.set is not None:
            line["set"] = "|".join(classes[label] for label in np.flatnonzero(predicted.set))
        line["decision"] = "accept" if predicted.accept else "abstain"
        return line


def _distinct_stems(names: dict[Path, str]) -> dict[Path, str]:
    """Each name without its suffix, numbered where two would collide, even by case alone."""
    stems = {}
    taken = set()
    for path, name in names.items():
        plain = name.rpartition(".")[0] or name
        numbered = (f"{plain}_{number}" for number in itertools.count(2))
        stem = next(s for s in itertools.chain([plain], numbered) if s.casefold() not in taken)
        taken.add(stem.casefold())
        stems[path] = stem
    return stems


def _write_maps(predicted: Predicted, path: Path) -> None:
    maps = {
        "label": predicted.label,
        "confidence": predicted.confidence,
        "accept": predicted.accept,
        **predicted.scores,
    }
    if predicted.set is not None:
        maps["set"] = predicted.set
    write_arrays(path, {name: resized_map(values, predicted.size) for name, values in maps.items()})


def _write_labels(predicted: Predicted, task: Task, path: Path) -> None:
    from uqrun.report.palette import class_colors  # matplotlib is slow to import

    labels = resized_map(predicted.label, predicted.size)
    if len(task.classes) <= PALETTE_SIZE:
        image = Image.fromarray(labels.astype(np.uint8))
        image.putpalette(class_colors(task).tobytes())
    else:
        image = Image.fromarray(labels.astype(np.uint16))
    content = io.BytesIO()
    image.save(content, "PNG")
    write_bytes(path, content.getbuffer())


def _write_picture(predicted: Predicted, task: Task, path: Path) -> None:
    from uqrun.report import panels, plots

    scale = min(1, PICTURE_SIDE / max(predicted.size))
    size = [max(1, round(length * scale)) for length in predicted.size]
    maps = {
        "images": predicted.image,
        "predicted": predicted.label,
        "confidence": predicted.confidence,
        **predicted.scores,
    }
    line = panels.Line("", {name: resized_map(values, size) for name, values in maps.items()})
    with plots.style():
        plots.save(panels.panel(task, [line]), path)
