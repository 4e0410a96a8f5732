"""A finished run's folder, opened in order to predict on new images. Nothing is refitted."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter

from uqrun import config, run_folder
from uqrun.data.decoding import UNREADABLE, read_image, resized
from uqrun.data.listing import find, name_of
from uqrun.data.parallel import ahead
from uqrun.errors import Refusal
from uqrun.models import weights
from uqrun.models.batch_size import evaluation_batch_size
from uqrun.predictor import Predictor
from uqrun.runtime import cuda
from uqrun.runtime.device import Runtime, start
from uqrun.runtime.ranks import Place
from uqrun.task import Task

log = logging.getLogger(__name__)

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class Predicted:
    """One image's prediction. S is the run's working size for segmentation, and empty for classification."""

    path: Path
    size: tuple[int, int]  # the file's own height and width
    image: np.ndarray  # [channels, H, W], as the network saw it
    probs: np.ndarray  # [C, *S]
    label: np.ndarray  # [*S], an index into `task.classes`
    confidence: np.ndarray  # [*S]
    scores: dict[str, np.ndarray]  # each [*S]
    accept: np.ndarray  # [*S]
    set: np.ndarray | None  # [C, *S], with conformal sets


def list_images(inputs: Paths) -> dict[Path, str]:
    """Each image file, with its name within the folder that it was found under."""
    files: dict[Path, str] = {}
    for path in map(Path, [inputs] if isinstance(inputs, str | Path) else inputs):
        if not path.exists():
            raise Refusal(f"There is no file or folder {path}.")
        found = {file: name_of(file, path) for file in find(path)} if path.is_dir() else {path: path.name}
        if not found:
            raise Refusal(f"{path} holds no JPEG, PNG, BMP, TIFF or WebP image.")
        files |= found
    return files


def _runtime_like(environment: dict[str, str], device: str) -> Runtime:
    """In the precision that the run was scored in, or in fp32 where the device would crawl in that."""
    precision = environment["precision"]
    if cuda.choose_device(device, local_rank=0).type == "cuda":
        supported = precision != "bf16" or cuda.supports_bf16()
    else:
        supported = environment["device"] == "cpu"
    return start(device, precision if supported else "fp32", Place())


class FittedRun:
    def __init__(self, folder: Path, device: str = "auto") -> None:
        metrics = run_folder.read_metrics(folder)
        settings = metrics["config"]
        self.task, self._seed = TypeAdapter(Task).validate_python(metrics["task"]), settings["seed"]
        self._runtime = _runtime_like(metrics["environment"], device)
        network = config.blueprint(settings["model"], self.task, trained=True).build(self._runtime.device)
        network.load_state_dict(weights.match(weights.read(str(folder)), network, str(folder)))
        self._batch_size = evaluation_batch_size(network, self.task, self._runtime.device)
        self._predictor = Predictor(self.task, *config.prediction_parts(settings), self._runtime)
        self._predictor.restore(network, weights.read(str(folder / run_folder.FITTED)))

    def predict(self, inputs: Paths, risk: float = 0.05) -> Iterator[Predicted]:
        """A row is accepted if it is as confident as those whose error rate on `val` was at most `risk`.

        Files that cannot be read are named together in a `Refusal`, after all the others have been predicted.
        """
        if not 0 <= risk <= 1:
            raise Refusal(f"The risk must be a fraction from 0 to 1, not {risk:g}.")
        if (limit := self._predictor.doubt_limit(risk)) == -np.inf:
            log.warning("No confidence kept the risk on val within %g, so every prediction abstains", risk)
        files, step = list(list_images(inputs)), self._batch_size
        problems: list[str] = []
        starts = range(0, len(files), step)
        for first, batch in zip(starts, ahead(lambda first: self._read(files[first : first + step], problems), starts)):
            if batch:
                self._runtime.seed(self._seed, "test", first)
                yield from self._batch(batch, limit)
        if problems:
            raise Refusal("\n  ".join([f"{len(problems)} file(s) could not be read:", *sorted(problems)]))

    def _read(self, files: list[Path], problems: list[str]) -> list[tuple[Path, tuple[int, int], np.ndarray]]:
        batch = []
        for file in files:
            try:
                image = read_image(file, self.task.channels)
                batch.append((file, (image.height, image.width), resized(image, self.task.size)))
            except UNREADABLE as error:
                problems.append(f"{file}: {error}")
        return batch

    def _batch(self, batch: list[tuple[Path, tuple[int, int], np.ndarray]], limit: float) -> Iterator[Predicted]:
        images = torch.from_numpy(np.array([image for *_, image in batch])).to(self._runtime.device)
        result = self._predictor.finished(self._predictor.raw(images))
        probs, labels, confidence, accept = (
            tensor.cpu().numpy()
            for tensor in (result.log_probs.exp(), result.labels.short(), result.confidence, result.doubt <= limit)
        )
        scores = {name: values.cpu().numpy() for name, values in result.scores.items()}
        sets = [None] * len(batch) if result.sets is None else result.sets.cpu().numpy()
        for index, file in enumerate(batch):
            own = {name: values[index] for name, values in scores.items()}
            yield Predicted(*file, probs[index], labels[index], confidence[index], own, accept[index], sets[index])
