"""A finished run's folder, opened in order to predict on new images. Nothing is refitted."""

import copy
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqrun.config.given_weights import GivenWeights
from uqrun.config.parts import build_model_builder, build_prediction_parts
from uqrun.config.plan import FITTED_IN_ORDER
from uqrun.config.trust import require_own_parts
from uqrun.core.pieces import Canvas, fitted_within
from uqrun.core.prediction import Prediction
from uqrun.core.task import MAX_PIXELS, Task
from uqrun.data.new_images import NewImage, NewImages, listed_in_order
from uqrun.errors import Refusal, listed
from uqrun.evaluation.loop import Evaluator
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.pipeline.predictor import Predictor
from uqrun.runtime import cuda
from uqrun.runtime.device import Runtime, left_as_it_was, start
from uqrun.runtime.ranks import Place
from uqrun.storage import run_folder

log = logging.getLogger(__name__)

OVERVIEW_SIDE = 512
SCORE = "score."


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
    set: np.ndarray | None  # [C, *S], with conformal sets


class SavedRun:
    def __init__(self, folder: Path, device: str, *, trust_code: bool) -> None:
        metrics = run_folder.read_metrics(folder)
        config = metrics["config"]
        if not trust_code:
            groups = ("model", "loss", *FITTED_IN_ORDER)
            require_own_parts(
                folder, config, groups, "pass --trust-code, or trust_code=True to load"
            )
        source = GivenWeights(str(folder))
        self.task = Task.from_json(metrics["task"])
        runtime = _runtime_like(metrics["environment"], device)
        parts = build_prediction_parts(config)
        builder = build_model_builder(config, self.task, parts.method, has_weights=True)
        source.warn_if_code_changed(config)
        network = builder.build(runtime.device)
        network.load_state_dict(source.read_for(network))
        self.network = copy.deepcopy(network)  # the caller's to change

        batch_size = evaluation_batch_size(network, self.task, runtime.device)
        self._evaluator = Evaluator(runtime, config["seed"], batch_size)
        self._predictor = Predictor(self.task, parts, runtime, config["seed"])
        self._predictor.restore(network, source.fitted_state(), FITTED_IN_ORDER)

    def predict(self, inputs: Any, risk: float = 0.05) -> Iterator[Predicted]:
        """A prediction is accepted if it is as confident as those that kept within `risk` on `val`.

        The inputs are files, folders, PIL images or arrays. Those that cannot be read are named
        together in a `Refusal`, after all the others are done.
        """
        if not 0 <= risk <= 1:
            raise Refusal(f"The risk must be a fraction from 0 to 1, not {risk:g}.")
        limit = self._predictor.largest_accepted_log_odds(risk)
        if not self._predictor.abstention.numel():
            log.warning("The run had no val split to measure the risk on, so all abstain")
        elif limit == -torch.inf:
            log.warning("No confidence kept the risk on val within %g, so all abstain", risk)

        images = NewImages(listed_in_order(inputs), self.task)
        if self.task.tiled:
            for source in images.sources:
                if predicted := self._by_tiles(images, source, limit):
                    yield predicted
        else:
            yield from self._by_batches(images, limit)
        if images.problems:
            heading = f"{len(images.problems)} image(s) could not be read:"
            raise Refusal(listed(heading, sorted(images.problems)))

    def _predict(self, images: Tensor) -> Prediction:
        with left_as_it_was():
            self._evaluator.runtime.set_switches()
            return self._predictor.predict(images)

    def _by_batches(self, images: NewImages, limit: float) -> Iterator[Predicted]:
        batches = images.batches(self._evaluator.batch_size, self._evaluator.runtime.device)
        for batch, prediction in self._evaluator.predictions(batches, self._predict):
            maps = _maps(prediction, limit, with_probs=True)
            for index, file in enumerate(batch.files):
                own = {name: values[index] for name, values in maps.items()}
                yield _predicted(file.source, file.size, file.pixels, own)

    def _by_tiles(self, images: NewImages, source: NewImage, limit: float) -> Predicted | None:
        evaluator = self._evaluator
        batches = images.tile_batches(source, evaluator.batch_size, evaluator.runtime.device)
        canvas = None
        for batch, prediction in evaluator.predictions(batches, self._predict):
            size = batch.piece.size
            if canvas is None:
                canvas = Canvas(size)
                overview = Canvas(size, shown=fitted_within(size, OVERVIEW_SIDE))
            pixels = math.prod(size)
            maps = _maps(
                prediction, limit, with_probs=pixels * len(self.task.classes) <= MAX_PIXELS
            )
            if pixels > MAX_PIXELS:
                maps = {name: _halved(values) for name, values in maps.items()}
            canvas.add(batch.piece, maps)
            overview.add(batch.piece, {"image": batch.images.cpu().numpy()})
        if canvas is None:
            return None
        return _predicted(source, size, overview.maps["image"], canvas.maps)


def _runtime_like(environment: dict[str, str], device: str) -> Runtime:
    """In the precision that the run was scored in, or in fp32 if the device would crawl in that."""
    precision = environment["precision"]
    if cuda.choose_device(device, local_rank=0).type == "cuda":
        supported = precision != "bf16" or cuda.supports_bf16()
    else:
        supported = environment["device"] == "cpu"
    return start(device, precision if supported else "fp32", Place())


def _maps(prediction: Prediction, limit: float, *, with_probs: bool) -> dict[str, np.ndarray]:
    tensors = {
        "probs": prediction.log_probs.exp() if with_probs else None,
        "label": prediction.labels.short(),
        "confidence": prediction.confidence,
        "accept": prediction.error_log_odds <= limit,
        "set": prediction.sets,
        **{SCORE + name: values for name, values in prediction.scores.items()},
    }
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items() if tensor is not None}


def _halved(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float16) if values.dtype == np.float32 else values


def _predicted(
    source: NewImage, size: tuple[int, int], image: np.ndarray, maps: dict[str, np.ndarray]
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
        set=maps.get("set"),
    )
