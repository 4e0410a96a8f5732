"""A finished run's folder, opened in order to predict on new images. Nothing is refitted."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from uqrun.config.given_weights import GivenWeights
from uqrun.config.parts import build_model_builder, build_prediction_parts
from uqrun.config.plan import FITTED_IN_ORDER
from uqrun.config.trust import require_own_parts
from uqrun.core.prediction import Prediction
from uqrun.core.task import Task
from uqrun.data.new_images import FileBatch, NewImages, list_images
from uqrun.errors import Refusal, listed
from uqrun.evaluation.loop import Evaluator
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.pipeline.predictor import Predictor
from uqrun.runtime import cuda
from uqrun.runtime.device import Runtime, start
from uqrun.runtime.ranks import Place
from uqrun.storage import run_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Predicted:
    """One image's prediction. S is the working size for masks, and otherwise empty."""

    path: Path
    size: tuple[int, int]  # the file's own height and width
    image: np.ndarray  # [channels, H, W], as the network saw it
    probs: np.ndarray  # [C, *S]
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
        builder = build_model_builder(config["model"], self.task, parts.method, has_weights=True)
        source.warn_if_code_changed(config)
        network = builder.build(runtime.device)
        network.load_state_dict(source.read_for(network))

        batch_size = evaluation_batch_size(network, self.task, runtime.device)
        self._evaluator = Evaluator(runtime, config["seed"], batch_size)
        self._predictor = Predictor(self.task, parts, runtime, config["seed"])
        self._predictor.restore(network, source.fitted_state(), FITTED_IN_ORDER)

    def predict(
        self, inputs: str | Path | Iterable[str | Path], risk: float = 0.05
    ) -> Iterator[Predicted]:
        """A prediction is accepted if it is as confident as those that kept within `risk` on `val`.

        Files that cannot be read are named together in a `Refusal`, after all the others are done.
        """
        if not 0 <= risk <= 1:
            raise Refusal(f"The risk must be a fraction from 0 to 1, not {risk:g}.")
        limit = self._predictor.largest_accepted_log_odds(risk)
        if not self._predictor.abstention.numel():
            log.warning("The run had no val split to measure the risk on, so all abstain")
        elif limit == -torch.inf:
            log.warning("No confidence kept the risk on val within %g, so all abstain", risk)

        images = NewImages(list(list_images(inputs)), self.task)
        batches = images.batches(self._evaluator.batch_size, self._evaluator.runtime.device)
        for batch, prediction in self._evaluator.predictions(batches, self._predictor.predict):
            yield from _by_image(batch, prediction, limit)
        if images.problems:
            heading = f"{len(images.problems)} file(s) could not be read:"
            raise Refusal(listed(heading, sorted(images.problems)))


def _runtime_like(environment: dict[str, str], device: str) -> Runtime:
    """In the precision that the run was scored in, or in fp32 if the device would crawl in that."""
    precision = environment["precision"]
    if cuda.choose_device(device, local_rank=0).type == "cuda":
        supported = precision != "bf16" or cuda.supports_bf16()
    else:
        supported = environment["device"] == "cpu"
    return start(device, precision if supported else "fp32", Place())


def _by_image(batch: FileBatch, prediction: Prediction, limit: float) -> Iterator[Predicted]:
    probs = prediction.log_probs.exp().cpu().numpy()
    labels = prediction.labels.short().cpu().numpy()
    confidence = prediction.confidence.cpu().numpy()
    accept = (prediction.error_log_odds <= limit).cpu().numpy()
    scores = {name: values.cpu().numpy() for name, values in prediction.scores.items()}
    sets = None if prediction.sets is None else prediction.sets.cpu().numpy()
    for index, file in enumerate(batch.files):
        yield Predicted(
            path=file.path,
            size=file.size,
            image=file.pixels,
            probs=probs[index],
            label=labels[index],
            confidence=confidence[index],
            scores={name: values[index] for name, values in scores.items()},
            accept=accept[index],
            set=None if sets is None else sets[index],
        )
