"""Pictures of segmentation: an image beside its truth, prediction, errors and uncertainty."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from uqrun.core.task import IGNORE, OOD, UNCLASSED, Task, is_known
from uqrun.report.canvas import shorten
from uqrun.report.image_grid import image_grid, show_image
from uqrun.report.overlays import heat_over, score_range
from uqrun.report.palette import RIGHT_COLOR, WRONG_COLOR, colored
from uqrun.storage.run_folder import SHOWN_SCORE

COLUMN_INCHES = 2.1
CHARACTERS_PER_COLUMN = 24
MOST_IN_LEGEND = 40
SCORE_TITLES = {"mutual_information": "Epistemic\n(mutual information)", "entropy": "Entropy"}


@dataclass(frozen=True)
class Line:
    label: str
    maps: Mapping[str, np.ndarray]  # of one image, by the names in examples.npz


def panel(task: Task, lines: Sequence[Line], title: str = "") -> Figure:
    has_information = any("mutual_information" in line.maps for line in lines)
    score = "mutual_information" if has_information else "entropy"
    overlaid = {
        key: f"{key.removeprefix(SHOWN_SCORE).replace('_', ' ').capitalize()}\nover the image"
        for line in lines
        for key in line.maps
        if key.startswith(SHOWN_SCORE)
    }
    titles = ["Image", "Truth", "Prediction", "Errors", "Confidence", SCORE_TITLES[score]]
    titles += overlaid.values()
    legend = _legend_entries(task, lines)
    figure, grid = image_grid(
        labels=[line.label for line in lines],
        columns=len(titles),
        width=COLUMN_INCHES * len(titles),
        height=_height(lines, len(legend), has_title=bool(title)),
    )
    # A few extreme pixels must not darken the rest.
    peaks = [np.percentile(line.maps[score], 99.5) for line in lines if score in line.maps]
    brightest = max(float(max(peaks)), 1e-6)

    for line_axes, line in zip(grid, lines):
        axes = dict(zip(titles, line_axes))
        maps = line.maps
        show_image(axes["Image"], maps["images"])
        axes["Prediction"].imshow(colored(maps["predicted"], task), interpolation="nearest")
        axes["Truth"].imshow(colored(maps["labels"], task), interpolation="nearest")
        axes["Errors"].imshow(_errors(maps["predicted"], maps["labels"], task))
        for key in overlaid.keys() & maps.keys():
            peers = [one.maps[key] for one in lines if one.label == line.label]
            axes[overlaid[key]].imshow(heat_over(maps["images"], maps[key], score_range(peers)))
        confidence = axes["Confidence"].imshow(maps["confidence"], cmap="viridis", vmin=0, vmax=1)
        uncertainty = _show_score(axes[SCORE_TITLES[score]], line, score, brightest)

    for top_axes, column_title in zip(grid[0], titles):
        top_axes.set_title(column_title, fontsize=9)
    _add_scale_below(figure, confidence)
    _add_scale_below(figure, uncertainty)
    _add_legend(figure, legend, characters=CHARACTERS_PER_COLUMN * len(titles))
    figure.suptitle(title)
    return figure


def _height(lines: Sequence[Line], legend_entries: int, *, has_title: bool) -> float:
    """In inches."""
    height, width = lines[0].maps["predicted"].shape
    line_height = float(np.clip(2 * height / width, 0.7, 3.5))
    headings_and_scales = 1.2
    legend = 0.22 * math.ceil(legend_entries / 6)
    title = 0.3 if has_title else 0
    return len(lines) * line_height + headings_and_scales + legend + title


def _errors(predicted: np.ndarray, labels: np.ndarray, task: Task) -> np.ndarray:
    """Unknown and ignored pixels keep their own colours."""
    picture = colored(labels, task)
    picture[is_known(labels)] = WRONG_COLOR
    picture[predicted == labels] = RIGHT_COLOR
    return picture


def _show_score(axes: Axes, line: Line, score: str, brightest: float) -> AxesImage:
    values = line.maps.get(score)
    if values is None:
        values = np.full(line.maps["predicted"].shape, np.nan)
        note = "none in a single pass"
        axes.text(0.5, 0.5, note, ha="center", va="center", transform=axes.transAxes)
    return axes.imshow(values, cmap="magma", vmin=0, vmax=brightest)


def _add_scale_below(figure: Figure, image: AxesImage) -> None:
    place = image.axes.inset_axes((0.06, -0.16, 0.88, 0.08))
    scale = figure.colorbar(image, place, orientation="horizontal")
    scale.ax.locator_params(nbins=3)


def _legend_entries(task: Task, lines: Sequence[Line]) -> list[tuple[str, np.ndarray]]:
    """The name and the colour of each label that is shown."""
    maps = [line.maps[key] for line in lines for key in ("labels", "predicted")]
    labels = np.unique(maps)[:MOST_IN_LEGEND]
    names = dict(enumerate(task.classes)) | {OOD: "unknown", IGNORE: "ignored", UNCLASSED: "known"}
    entries = [
        (shorten(names[label]), color) for label, color in zip(labels, colored(labels, task))
    ]
    return [*entries, ("error", np.array(WRONG_COLOR))]


def _add_legend(figure: Figure, entries: list[tuple[str, np.ndarray]], characters: int) -> None:
    names = [name for name, _ in entries]
    patches = [Patch(facecolor=color / 255, edgecolor="0.4") for _, color in entries]
    entry_characters = max(map(len, names)) + 8  # with its patch and the gap to the next
    across = min(len(entries), characters // entry_characters)
    figure.legend(patches, names, loc="outside lower center", ncols=across, frameon=False)
