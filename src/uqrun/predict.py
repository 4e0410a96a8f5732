"""The `uqrun-predict` command, and `load`, which does the same from Python."""

import argparse
import io
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from tqdm import tqdm

from uqrun.errors import Refusal
from uqrun.files import write_arrays, write_bytes, write_csv
from uqrun.startup import load_torch

if TYPE_CHECKING:
    from uqrun.fitted_run import FittedRun, Predicted


def load(run_dir: str | Path, device: str = "auto") -> "FittedRun":
    """A finished run, ready to predict: `load(RUN_DIR).predict(["a.png", "more/"])`."""
    from uqrun.fitted_run import FittedRun  # here, so that --help need not wait for torch

    return FittedRun(Path(run_dir), device)


def _cells(predicted: "Predicted", classes: tuple[str, ...]) -> dict[str, object]:
    """A line of the CSV file. For a mask, the label is the commonest one and the numbers are means over pixels."""
    label = int(np.bincount(predicted.label.ravel()).argmax())
    cells: dict[str, object] = {"file": str(predicted.path), "label": classes[label]}
    for name, values in {"confidence": predicted.confidence, **predicted.scores}.items():
        cells[name] = float(f"{values.mean(dtype=np.float64):.7g}")
    if predicted.label.ndim:
        return cells | {"accepted_share": round(float(predicted.accept.mean()), 6)}
    if predicted.set is not None:
        cells["set"] = "|".join(classes[index] for index in np.flatnonzero(predicted.set))
    return cells | {"decision": "accept" if predicted.accept else "abstain"}


def _write_maps(run: "FittedRun", predicted: "Predicted", stem: Path, picture: bool) -> None:
    from uqrun.data.decoding import resized_map
    from uqrun.report import figures, pictures

    task = vars(run.task)
    maps = {"confidence": predicted.confidence, "accept": predicted.accept, **predicted.scores}
    arrays = maps | {"label": predicted.label} | ({} if predicted.set is None else {"set": predicted.set})
    write_arrays(Path(f"{stem}.npz"), {name: resized_map(values, predicted.size) for name, values in arrays.items()})
    many = len(run.task.classes) > 256
    labels = Image.fromarray(resized_map(predicted.label, predicted.size).astype(np.uint16 if many else np.uint8))
    if not many:
        labels.putpalette(pictures.palette(task)[:-2].tobytes())
    labels.save(content := io.BytesIO(), "PNG")
    write_bytes(Path(f"{stem}_label.png"), content.getbuffer())
    if picture:
        shape = [max(1, round(length * min(1, 512 / max(predicted.size)))) for length in predicted.size]
        shown = maps | {"images": predicted.image, "predicted": predicted.label}
        with figures.style():
            panel = pictures.panel(task, [("", {name: resized_map(values, shape) for name, values in shown.items()})])
            figures.save(panel, Path(f"{stem}_picture.png"))


def _stems(names: Iterable[str]) -> Iterator[str]:
    """Each name without its suffix, numbered where two would collide, even on a disk that ignores case."""
    seen: Counter[str] = Counter()
    for name in names:
        stem = name.rpartition(".")[0] or name
        while seen[stem.casefold()]:
            seen[stem.casefold()] += 1
            stem = f"{stem}_{seen[stem.casefold()]}"
        seen[stem.casefold()] = 1
        yield stem


def _predict(args: argparse.Namespace) -> None:
    load_torch()
    from uqrun.fitted_run import list_images

    for folder in (path for path in args.inputs if args.out.resolve().is_relative_to(path.resolve())):
        raise Refusal(f"--out lies within the input {folder}, where its pictures would be read as images. Move it.")
    files, run = list_images(args.inputs), load(args.run_dir, args.device)
    stems, lines = dict(zip(files, _stems(files.values()))), []
    try:
        for predicted in tqdm(run.predict(list(files), args.risk), total=len(files), unit="image", disable=None):
            lines.append(_cells(predicted, run.task.classes))
            if run.task.segmentation:
                lines[-1]["output"] = stems[predicted.path]
                _write_maps(run, predicted, args.out / stems[predicted.path], not args.no_pictures)
    finally:  # what was predicted is kept, even if some files could not be read
        if lines:
            write_csv(args.out / "predictions.csv", [list(lines[0]), *(list(line.values()) for line in lines)])
            write_csv(args.out / "classes.csv", [("label", "class"), *enumerate(run.task.classes)])
            print(f"Predicted {len(lines):,} of {len(files):,} images: {args.out / 'predictions.csv'}")


def main() -> None:
    parser = argparse.ArgumentParser("uqrun-predict", description="Apply a finished run's method to new images.")
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="image files, or folders of them")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--risk", type=float, default=0.05, help="the error rate allowed among accepted rows (0.05)")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--no-pictures", action="store_true", help="for segmentation, write only labels and arrays")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    try:
        _predict(args)
    except (Refusal, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
