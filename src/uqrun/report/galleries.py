"""Pictures of classification: lines of images, each with its prediction below it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from uqrun.core.task import Task, is_known
from uqrun.report.canvas import shorten
from uqrun.report.image_grid import image_grid, show_image
from uqrun.report.palette import WRONG_COLOR
from uqrun.storage.run_folder import SHOWN_SCORE

Example = Mapping[str, np.ndarray]  # one image's values, by the names in examples.npz
NAME_CHARACTERS = 12


@dataclass(frozen=True)
class Line:
    label: str
    examples: Sequence[Example]


def gallery(task: Task, lines: Sequence[Line], title: str) -> Figure:
    columns = max(len(line.examples) for line in lines)
    captions = [_caption(example, task) for line in lines for example in line.examples]
    caption_lines = max(caption.count("\n") + 1 for caption in captions)
    figure, grid = image_grid(
        labels=[line.label for line in lines],
        columns=columns,
        width=1.2 + 1.25 * columns,
        height=0.5 + (1.2 + 0.14 * caption_lines) * len(lines),
    )
    for line_axes, line in zip(grid, lines):
        for axes, example in zip(line_axes, line.examples):
            show_image(axes, example["images"])
            is_right = example["predicted"] == example["labels"]
            color = "black" if is_right else np.divide(WRONG_COLOR, 255)
            axes.set_xlabel(_caption(example, task), fontsize=8, color=color)
        for unused in line_axes[len(line.examples) :]:
            unused.set_visible(False)
    figure.suptitle(title)
    return figure


def _caption(example: Example, task: Task) -> str:
    truth = int(example["labels"])
    predicted = int(example["predicted"])
    lines = [f"{shorten(task.classes[predicted], NAME_CHARACTERS)}, {example['confidence']:.0%}"]
    if is_known(truth) and truth != predicted:
        lines.append(f"truly {shorten(task.classes[truth], NAME_CHARACTERS)}")
    lines.append(f"entropy {example['entropy']:.2f}")
    if "vacuity" in example:
        lines.append(f"strength {len(task.classes) / example['vacuity']:,.0f}")
    for key in example:
        if key.startswith(SHOWN_SCORE) and key != f"{SHOWN_SCORE}entropy":
            name = shorten(key.removeprefix(SHOWN_SCORE), NAME_CHARACTERS)
            lines.append(f"{name} {example[key]:.3g}")
    return "\n".join(lines)
