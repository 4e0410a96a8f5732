"""What the pictures share: a grid of bare axes, with a label before each line."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

LABEL_CHARACTERS = 16


def image_grid(
    labels: list[str], columns: int, width: float, height: float
) -> tuple[Figure, np.ndarray]:
    """In inches. The axes are [lines, columns]."""
    figure = Figure((width, height), layout="constrained")
    no_ticks: dict[str, list] = {"xticks": [], "yticks": []}
    grid = figure.subplots(len(labels), columns, squeeze=False, subplot_kw=no_ticks)
    for first_axes, label in zip(grid[:, 0], labels):
        first_axes.set_ylabel(_wrapped(label), rotation=0, ha="right", va="center")
    return figure, grid


def show_image(axes: Axes, image: np.ndarray) -> None:
    """uint8 [1 or 3, H, W]"""
    _, height, width = image.shape
    axes.imshow(np.broadcast_to(image, (3, height, width)).transpose(1, 2, 0))


def _wrapped(label: str) -> str:
    """A line may also break after an equals sign."""
    return textwrap.fill(label.replace("=", "= "), LABEL_CHARACTERS).replace("= ", "=")
