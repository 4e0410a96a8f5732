"""A finished run's folder, opened in order to predict on new images. Nothing is refitted."""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqrun.calibration.decisions import Rule
from uqrun.config.given_weights import GivenWeights
from uqrun.config.parts import build_model_builder, build_prediction_parts
from uqrun.config.plan import FITTED_IN_ORDER, SCORES
from uqrun.config.trust import require_own_parts
from uqrun.core.pieces import Canvas, Size, fitted_within
from uqrun.core.prediction import Prediction
from uqrun.core.task import MAX_PIXELS, Task
from uqrun.data.new_images import NewImage, NewImages, listed_in_order
from uqrun.errors import Refusal, listed
from uqrun.evaluation.batches import in_strips
from uqrun.evaluation.loop import Evaluator
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.pipeline.predictor import Predictor
from uqrun.runtime.device import left_as_it_was, start
from uqrun.runtime.ranks import Place
from uqrun.storage import run_folder

log = logging.getLogger(__name__)

Maps = dict[str, np.ndarray]

OVERVIEW_SIDE = 512
SCORE = "score."
MOST_ENLARGED_VALUES = 2**27  # pixels times classes


class Decided(NamedTuple):
    """As in `Predicted`, but S may be larger."""

    label: np.ndarray
    accept: np.ndarray
    unknown: np.ndarray | None
    set: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Predicted:
    """One image's prediction. S is the working size for masks, or `size` under tiles, or empty."""

    path: Path | None  # None for an image that was in memory
    size: tuple[int, int]  # the file's own height and width
    image: np.ndarray  # [channels, H, W], as the network saw it; under tiles, a small view
    probs: np.ndarray | None  # [C, *S], unless they would be too many
    label: np.ndarray  # [*S], an index into `task.classes`
    confidence: np.ndarray  # [*S]
    scores: dict[str, np.ndarray]  # each [*S]
    accept: np.ndarray  # [*S]
    unknown: np.ndarray | None  # [*S], unless the run cannot tell
    set: np.ndarray | None  # [C, *S], with conformal sets
    # Under score_at=labels, the guarantees are for these: decided after enlarging to `size`.
    as_scored: Decided


class SavedRun:
    def __init__(self, folder: Path, device: str, *, trust_code: bool) -> None:
        metrics = run_folder.read_metrics(folder)
        config = metrics["config"]
        if not trust_code:
            groups = ("model", "loss", SCORES, *FITTED_IN_ORDER)
            require_own_parts(
                folder, config, groups, "pass --trust-code, or trust_code=True to load"
            )
        source = GivenWeights(str(folder))
        self.task = Task.from_json(metrics["task"])
        runtime = start(device, "auto", Place(), scored_in=metrics["environment"]["precision"])
        parts = self._parts = build_prediction_parts(config)
        builder = build_model_builder(config, self.task, parts.method, has_weights=True)
        source.warn_if_code_changed(config)
        network = builder.build(runtime.device)
        network.load_state_dict(source.read_for(network))
        self.network = copy.deepcopy(network)  # the caller's to change

        batch_size = evaluation_batch_size(network, self.task, runtime.device)
        self._evaluator = Evaluator(runtime, config["seed"], batch_size)
        self._predictor = Predictor(self.task, parts, runtime, config["seed"])
        self._predictor.restore(network, source.fitted_state(), (SCORES, *FITTED_IN_ORDER))
        self.shown_scores = self._predictor.scorer.shown(on_unknowns=True)

    def predict(
        self, inputs: Any, risk: float | None = None, false_alarms: float | None = None
    ) -> Iterator[Predicted]:
        """For files, folders, PIL images or arrays. The two rates are by default the run's.

        Inputs that cannot be read are named together in a `Refusal`, after all the others are done.
        """
        return self._predictions(inputs, self.rule(risk, false_alarms))

    def rule(self, risk: float | None = None, false_alarms: float | None = None) -> Rule:
        """What is accepted and what is flagged, at these rates."""
        if risk is not None and not 0 < risk <= 1:
            raise Refusal(f"The risk must be a fraction above 0 and up to 1, not {risk:g}.")
        if false_alarms is not None and not 0 <= false_alarms < 1:
            raise Refusal(f"The false alarms must be a fraction below 1, not {false_alarms:g}.")
        return self._predictor.decisions.rule(
            self._parts.risk if risk is None else risk,
            self._parts.false_alarms if false_alarms is None else false_alarms,
            self._predictor.scorer.unknown_score,
        )

    def _predictions(self, inputs: Any, rule: Rule) -> Iterator[Predicted]:
        for note in rule.notes:
            log.warning("Note: %s.", note)
        images = NewImages(listed_in_order(inputs), self.task)
        if self.task.tiled:
            for source in images.sources:
                if predicted := self._by_tiles(images, source, rule):
                    yield predicted
        else:
            yield from self._by_batches(images, rule)
        if images.problems:
            heading = f"{len(images.problems)} image(s) could not be read:"
            raise Refusal(listed(heading, sorted(images.problems)))

    @contextmanager
    def _deciding_by(self, rule: Rule) -> Iterator[None]:
        with left_as_it_was(), torch.no_grad():
            self._evaluator.runtime.set_switches()
            self._predictor.rule = rule
            yield

    def _predict(self, rule: Rule, images: Tensor) -> Prediction:
        with self._deciding_by(rule):
            return self._predictor.predict(images)

    def _by_batches(self, images: NewImages, rule: Rule) -> Iterator[Predicted]:
        batches = images.batches(self._evaluator.batch_size, self._evaluator.runtime.device)
        for batch, prediction in self._evaluator.predictions(batches, partial(self._predict, rule)):
            maps = _maps(prediction, with_probs=True)
            for index, file in enumerate(batch.files):
                own = {name: values[index] for name, values in maps.items()}
                scored = own
                if (size := self._scored_size(file.size)) != self.task.size:
                    with self._deciding_by(rule):
                        scored = self._enlarged(batch.images, prediction, index, size)
                yield _predicted(file.source, file.size, file.pixels, own, scored)

    def _scored_size(self, size: Size) -> Size:
        """A vast image gets as near to its own as memory allows."""
        if not self.task.keeps_masks_size:
            return self.task.size
        most_pixels = max(MOST_ENLARGED_VALUES / len(self.task.classes), math.prod(self.task.size))
        return fitted_within(size, int(max(size) * math.sqrt(most_pixels / math.prod(size))))

    def _enlarged(self, images: Tensor, prediction: Prediction, row: int, size: Size) -> Maps:
        canvas = Canvas(size)
        for piece, _, strip in in_strips(images, prediction, row, size, self._predictor.enlarged):
            canvas.add(piece, _as_arrays(_decisions(strip)))
        return canvas.maps

    def _by_tiles(self, images: NewImages, source: NewImage, rule: Rule) -> Predicted | None:
        evaluator = self._evaluator
        batches = images.tile_batches(source, evaluator.batch_size, evaluator.runtime.device)
        canvas = None
        for batch, prediction in evaluator.predictions(batches, partial(self._predict, rule)):
            size = batch.piece.size
            if canvas is None:
                canvas = Canvas(size)
                overview = Canvas(size, shown=fitted_within(size, OVERVIEW_SIDE))
            pixels = math.prod(size)
            maps = _maps(prediction, with_probs=pixels * len(self.task.classes) <= MAX_PIXELS)
            if pixels > MAX_PIXELS:
                maps = {name: _halved(values) for name, values in maps.items()}
            canvas.add(batch.piece, maps)
            overview.add(batch.piece, {"image": batch.images.cpu().numpy()})
        if canvas is None:
            return None
        return _predicted(source, size, overview.maps["image"], canvas.maps, canvas.maps)


def _maps(prediction: Prediction, *, with_probs: bool) -> Maps:
    tensors = {
        "probs": prediction.log_probs.exp() if with_probs else None,
        "confidence": prediction.confidence,
        **{SCORE + name: values for name, values in prediction.scores.items()},
    }
    return _as_arrays(tensors | _decisions(prediction))


def _decisions(prediction: Prediction) -> dict[str, Tensor | None]:
    return {
        "label": prediction.labels.short(),
        "accept": prediction.accepted,
        "unknown": prediction.unknown,
        "set": prediction.sets,
    }


def _as_arrays(tensors: dict[str, Tensor | None]) -> Maps:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items() if tensor is not None}


def _halved(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float16) if values.dtype == np.float32 else values


def _predicted(
    source: NewImage, size: Size, image: np.ndarray, maps: Maps, scored: Maps
) -> Predicted:
    return Predicted(
        path=source if isinstance(source, Path) else None,
        size=size,
        image=image,
        probs=maps.get("probs"),
        label=maps["label"],
        confidence=maps["confidence"],
        scores={name.removeprefix(SCORE): maps[name] for name in maps if name.startswith(SCORE)},
        accept=maps["accept"],
        unknown=maps.get("unknown"),
        set=maps.get("set"),
        as_scored=Decided(
            scored["label"], scored["accept"], scored.get("unknown"), scored.get("set")
        ),
    )
