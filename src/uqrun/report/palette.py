"""The colours of classes in pictures."""

import numpy as np
lazy from matplotlib import colormaps

from uqrun.core.task import IGNORE, OOD, UNCLASSED, Task

# Paul Tol's muted and light schemes.
DISTINCT = [
    "88CCEE",
    "117733",
    "999933",
    "44AA99",
    "332288",
    "CC6677",
    "DDCC77",
    "882255",
    "AA4499",
    "EE8866",
    "BBCC33",
]
GOLDEN_RATIO = 0.618  # steps of this size round a colour map keep neighbours apart
UNKNOWN_COLOR = (255, 255, 255)
IGNORED_COLOR = (0, 0, 0)
UNCLASSED_COLOR = (175, 175, 175)
RIGHT_COLOR = (225, 225, 225)
WRONG_COLOR = (213, 94, 0)


def class_colors(task: Task) -> np.ndarray:
    """uint8 [C, 3]"""
    count = len(task.classes)
    if task.colors:
        return np.array(task.colors, np.uint8)
    if count <= len(DISTINCT):
        return np.array([list(bytes.fromhex(color)) for color in DISTINCT[:count]], np.uint8)
    return along_colormap("turbo", np.arange(count) * GOLDEN_RATIO % 1)


def along_colormap(name: str, shares: np.ndarray) -> np.ndarray:
    """uint8, with a last axis for red, green and blue."""
    return np.asarray(colormaps[name](shares, bytes=True))[..., :3]


def colored(labels: np.ndarray, task: Task) -> np.ndarray:
    """The labels with a last axis for red, green and blue."""
    colors = class_colors(task)[labels.clip(min=0)]
    colors[labels == OOD] = UNKNOWN_COLOR
    colors[labels == IGNORE] = IGNORED_COLOR
    colors[labels == UNCLASSED] = UNCLASSED_COLOR
    return colors
