"""Maps laid over their image, and the picture that `uqrun-predict` makes of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
lazy import matplotlib

from uqrun.core.pieces import Size, nearest_centres
from uqrun.core.task import Task
from uqrun.report.palette import WRONG_COLOR, along_colormap, class_colors, colored

Color = Sequence[int]
Key = tuple[str, Color]  # an entry of a legend

PANEL_SIDE = 640  # the longer one, in pixels
FLAGGED_COLOR = (230, 0, 230)
MOST_KEYS = 12
GAP = 8
LINE_HEIGHT = 24


def score_range(maps: Sequence[np.ndarray]) -> tuple[float, float]:
    """From the ordinary to the highest, but for a few extreme pixels that would darken the rest."""
    values = np.concatenate([one[::2, ::2].ravel() for one in maps]).astype(np.float32)
    low, high = np.percentile(values, [25, 99.5]).tolist()
    return low, max(high, low + 1e-12)


def heat_over(image: np.ndarray, values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """[H, W, 3], from an image [1 or 3, H, W]. It is grey where the values are low."""
    low, high = bounds
    shares = ((values.astype(np.float32) - low) / (high - low)).clip(0, 1)
    grey = image.mean(axis=0, dtype=np.float32)[..., None] * 0.7
    return _blend(grey, along_colormap("inferno", shares), 0.85 * shares[..., None])


@dataclass(frozen=True, kw_only=True)
class PredictionMaps:
    size: Size  # the image's own, whose shape the panels get
    image: np.ndarray
    label: np.ndarray
    confidence: np.ndarray
    accept: np.ndarray
    unknown: np.ndarray | None
    scores: dict[str, np.ndarray]


def prediction_picture(task: Task, maps: PredictionMaps) -> Image.Image:
    """Drawn with Pillow, which is several times as fast at this as a figure."""
    height, width = (max(1, round(side * PANEL_SIDE / max(maps.size))) for side in maps.size)

    def fitted(values: np.ndarray) -> np.ndarray:
        rows = nearest_centres(values.shape[0], height)
        return values[rows][:, nearest_centres(values.shape[1], width)]

    def smoothly(values: np.ndarray) -> np.ndarray:
        return np.asarray(
            Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR)
        )

    rgb = smoothly(np.broadcast_to(maps.image, (3, *maps.image.shape[1:])).transpose(1, 2, 0))
    planes = rgb.transpose(2, 0, 1)
    labels = fitted(maps.label)
    doubt = smoothly(1 - maps.confidence.astype(np.float32))
    flagged = np.zeros_like(labels, bool) if maps.unknown is None else fitted(maps.unknown)
    marks = np.where(flagged[..., None], FLAGGED_COLOR, WRONG_COLOR)
    refused = f"Not accepted: {1 - maps.accept.mean():.0%} of the pixels"
    panels = {
        "Prediction": _blend(rgb, colored(labels, task), 0.55),
        "Uncertainty: 1 - confidence": heat_over(planes, doubt, (0, 1 - 1 / len(task.classes))),
        refused: _blend(rgb, marks, 0.7 * ~fitted(maps.accept)[..., None]),
    }
    for name, values in maps.scores.items():
        low, high = score_range([values])
        heat = heat_over(planes, smoothly(values.astype(np.float32)), (low, high))
        panels[f"Score {name}: {low:.3g} to {high:.3g}"] = heat

    counts = np.bincount(labels.ravel())
    commonest = [label for label in np.argsort(-counts)[:MOST_KEYS] if counts[label]]
    keys: list[Key] = [(task.classes[label], class_colors(task)[label]) for label in commonest]
    keys.append(("too unsure", WRONG_COLOR))
    if flagged.any():
        keys.append(("unknown", FLAGGED_COLOR))
    return _laid_out(panels, keys)


def _blend(below: np.ndarray, above: np.ndarray, opacity: float | np.ndarray) -> np.ndarray:
    share = np.float32(opacity)
    return (below * (1 - share) + above.astype(np.float32) * share).astype(np.uint8)


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has the letters of most alphabets."""
    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 16)


def _laid_out(panels: dict[str, np.ndarray], keys: list[Key]) -> Image.Image:
    """Two panels across, each under its title, and the legend below."""
    height, width, _ = next(iter(panels.values())).shape
    across = max(width, PANEL_SIDE * 2 // 3) + GAP
    down = LINE_HEIGHT + height + GAP
    bottom = math.ceil(len(panels) / 2) * down
    page = Image.new("RGB", (2 * across + GAP, bottom + (len(keys) + 1) * LINE_HEIGHT), "white")
    draw = ImageDraw.Draw(page)
    for number, (title, pixels) in enumerate(panels.items()):
        row, column = divmod(number, 2)
        left = GAP + column * across
        draw.text((left, row * down + 3), title, "black", _font())
        page.paste(Image.fromarray(pixels), (left, row * down + LINE_HEIGHT))

    left, top = GAP, bottom
    for name, color in keys:
        text = " ".join(name.split())[:40]
        length = LINE_HEIGHT + round(draw.textlength(text, _font())) + 2 * GAP
        if left + length > page.width:
            left, top = GAP, top + LINE_HEIGHT
        draw.rectangle((left, top + 2, left + 16, top + 18), tuple(map(int, color)), "grey")
        draw.text((left + LINE_HEIGHT, top + 1), text, "black", _font())
        left += length
    return page.crop((0, 0, page.width, top + LINE_HEIGHT))
