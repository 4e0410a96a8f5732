"""Images beside what was predicted for them."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from uqrun.report.charts import shorten
from uqrun.report.comparison import Row, Study
from uqrun.report.runs import shift_of
from uqrun.task import IGNORE, OOD

Arrays = Mapping[str, np.ndarray]
# Paul Tol's muted and light schemes.
PALETTE = ["88CCEE", "117733", "999933", "44AA99", "332288", "CC6677", "DDCC77", "882255", "AA4499", "EE8866", "BBCC33"]
WRONG = (213, 94, 0)


def palette(task: Mapping[str, Any]) -> np.ndarray:
    """A colour for each class, then white for unknown and black for ignored, where the labels -2 and -1 find them."""
    count = len(task["classes"])
    if task["colors"]:
        colors = task["colors"]
    elif count <= len(PALETTE):
        colors = [list(bytes.fromhex(color)) for color in PALETTE[:count]]
    else:
        colors = colormaps["turbo"](np.arange(count) * 0.618 % 1, bytes=True)[:, :3].tolist()
    return np.array([*colors, (255, 255, 255), (0, 0, 0)], np.uint8)


def _grid(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})


def _wrapped(label: str) -> str:
    return textwrap.fill(label.replace("=", "= "), 16).replace("= ", "=")


def _show(axes: Axes, image: np.ndarray) -> None:
    axes.imshow(np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0))


def panel(task: Mapping[str, Any], rows: Sequence[tuple[str, Arrays]], title: str = "") -> Figure:
    """A line for each label and its one image: the image, any truth, the prediction, any errors, and two maps."""
    colors, labelled = palette(task), "labels" in rows[0][1]
    second = "mutual_information" if any("mutual_information" in maps for _, maps in rows) else "entropy"
    titles = ["Image", *["Truth"] * labelled, "Prediction", *["Errors"] * labelled, "Confidence"]
    titles.append("Epistemic\n(mutual information)" if second != "entropy" else "Entropy")
    height, width = rows[0][1]["predicted"].shape
    seen = np.unique([maps[key] for _, maps in rows for key in ("labels", "predicted") if key in maps])[:40].tolist()
    tall = len(rows) * np.clip(2 * height / width, 0.7, 3.5) + 1.2 + 0.22 * math.ceil(len(seen) / 6) + 0.3 * bool(title)
    figure, grid = _grid(len(rows), len(titles), (2.1 * len(titles), tall))
    top = max(max(float(np.percentile(maps[second], 99.5)) for _, maps in rows if second in maps), 1e-6)
    for line, (label, maps) in zip(grid, rows):
        _show(line[0], maps["images"])
        line[0].set_ylabel(_wrapped(label), rotation=0, ha="right", va="center")
        line[1 + labelled].imshow(colors[maps["predicted"]], interpolation="nearest")
        if labelled:
            line[1].imshow(colors[maps["labels"]], interpolation="nearest")
            errors = np.where((maps["predicted"] == maps["labels"])[..., None], 225, WRONG)
            line[3].imshow(np.where((maps["labels"] < 0)[..., None], colors[maps["labels"]], errors).astype(np.uint8))
        confidence = line[-2].imshow(maps["confidence"], cmap="viridis", vmin=0, vmax=1)
        spread = line[-1].imshow(maps.get(second, np.full((height, width), np.nan)), cmap="magma", vmin=0, vmax=top)
        if second not in maps:
            line[-1].text(0.5, 0.5, "none in a single pass", ha="center", va="center", transform=line[-1].transAxes)
    for axes, name in zip(grid[0], titles):
        axes.set_title(name, fontsize=9)
    for column, drawn in (-2, confidence), (-1, spread):
        bar = figure.colorbar(drawn, grid[-1, column].inset_axes((0.06, -0.16, 0.88, 0.08)), orientation="horizontal")
        bar.ax.locator_params(nbins=3)
    names = dict(enumerate(task["classes"])) | {OOD: "unknown", IGNORE: "ignored"}
    keys = [*((colors[label], shorten(names[label])) for label in seen), *[(np.array(WRONG), "error")] * labelled]
    patches = [Patch(facecolor=color / 255, edgecolor="0.4") for color, _ in keys]
    across = min(len(keys), int(24 * len(titles) // (max(len(name) for _, name in keys) + 8)))
    figure.legend(patches, [name for _, name in keys], loc="outside lower center", ncols=across, frameon=False)
    figure.suptitle(title)
    return figure


def _gallery(task: Mapping[str, Any], lines: Sequence[tuple[str, Arrays, np.ndarray]], title: str) -> Figure:
    """For classification: a line for each label, with some of its examples."""
    classes, columns = task["classes"], max(len(chosen) for *_, chosen in lines)
    figure, grid = _grid(len(lines), columns, (1.2 + 1.25 * columns, 0.5 + 1.55 * len(lines)))
    for line, (label, examples, chosen) in zip(grid, lines):
        line[0].set_ylabel(_wrapped(label), rotation=0, ha="right", va="center")
        for axes in line[len(chosen) :]:
            axes.set_visible(False)
        for axes, index in zip(line, chosen):
            _show(axes, examples["images"][index])
            truth, predicted = examples["labels"][index], examples["predicted"][index]
            notes = f"{shorten(classes[predicted], 12)}, {examples['confidence'][index]:.0%}"
            notes += f"\ntruly {shorten(classes[truth], 12)}" if truth >= 0 and truth != predicted else ""
            notes += f"\nentropy {examples['entropy'][index]:.2f}"
            if "vacuity" in examples:
                notes += f"\nstrength {len(classes) / examples['vacuity'][index]:,.0f}"
            axes.set_xlabel(notes, fontsize=8, color="black" if truth == predicted else np.divide(WRONG, 255))
    figure.suptitle(title)
    return figure


def _one(examples: Arrays, index: int) -> Arrays:
    return {name: values[index] for name, values in examples.items()}


def pictures(study: Study, rows: list[Row]) -> Iterator[tuple[str, Figure]]:
    """Each method's first seed. Several methods stand side by side on the same images."""
    task, shown = study.task, [(row.label, row.runs[0].examples) for row in rows if row.runs[0].examples]
    labels = {row.label for row in rows}
    for name in "test", "ood":
        same_data = next(({row.label for row in t.rows} for t in study.tables if t.test_set == name), labels)
        having = [(label, sets[name]) for label, sets in shown if name in sets and label in same_data]
        if not having:
            continue
        indices = range(len(having[0][1]["images"]))
        if not task["segmentation"]:
            lines = [(f"{label}: least certain", one, np.argsort(-one["entropy"])[:8]) for label, one in having]
            if len(having) == 1:
                one = having[0][1]
                lines = [("Most certain", one, np.argsort(one["entropy"])[:8]), ("Least certain", *lines[0][1:])]
            yield f"examples_{name}", _gallery(task, lines, f"Predictions on {name}")
        elif len(having) == 1:
            yield f"examples_{name}", panel(task, [("", _one(having[0][1], index)) for index in indices], name)
        else:
            for index in indices[:2]:
                side_by_side = [(label, _one(examples, index)) for label, examples in having]
                yield f"examples_{name}_{index + 1}", panel(task, side_by_side, f"{name}, image {index + 1}")
    if not task["segmentation"]:
        yield from _rotations(task, shown)


def _rotations(task: Mapping[str, Any], shown: list[tuple[str, dict]]) -> Iterator[tuple[str, Figure]]:
    """Across: the angle. Down: some images for one method, or one image for each of several."""
    lines, angles = [], list[float]()
    for label, sets in shown:
        turned = {22.5 * shift[1]: examples for name, examples in sets.items() if (shift := shift_of(name))}
        if not turned or sorted([0, *turned]) != (angles := angles or sorted([0, *turned])):
            continue
        turned[0] = sets["test"]
        fixed = [{key: values[turned[a]["fixed"]] for key, values in turned[a].items()} for a in angles]
        for index in range(min(4 if len(shown) == 1 else 1, len(fixed[0]["images"]))):
            across = {key: np.array([one[key][index] for one in fixed]) for key in fixed[0]}
            lines.append((label if len(shown) > 1 else "", across, np.arange(len(angles))))
    if lines:
        figure = _gallery(task, lines, "Predictions under rotation")
        for axes, angle in zip(figure.axes, angles):
            axes.set_title(f"{angle:g}°")
        yield "rotated", figure
