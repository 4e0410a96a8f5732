"""`uqrun.score`."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqrun import scores
from uqrun.core.prediction import Prediction, are_probabilities, pool
from uqrun.core.task import Task
from uqrun.data.in_memory import checked_labels, usually_ignored
from uqrun.errors import Refusal
from uqrun.evaluation.set_metrics import SetMetrics
from uqrun.evaluation.summary import summarise
from uqrun.losses.logits import CrossEntropy
from uqrun.metrics.base import Outcomes, SetInfo
from uqrun.metrics.resampling import BLOCKS
from uqrun.models.outputs import as_two_logits, logits_of
from uqrun.runtime.device import Runtime
from uqrun.storage.files import as_json, digest

VALUES_AT_ONCE = 2**22  # so that one array of a whole test set needs little further memory


@torch.no_grad()
def score(
    batches: Iterable[tuple[Any, Any]],
    *,
    classes: Sequence[str] | None = None,
    ignore: Collection[int] | None = None,
    class_axis: int | None = None,
) -> dict[str, Any]:
    """The metrics of (logits, labels) from any framework, as one entry of `results` has them.

    Logits are [B, C] beside labels [B], or [B, C, H, W] or [B, H, W, C] beside masks [B, H, W].
    """
    pieces = _pieces(batches, ignore, class_axis)
    first = next(pieces, None)
    if first is None:
        raise Refusal("There is no batch to score.")
    info = _info(*first, classes)
    metrics = SetMetrics("the logits", info, Runtime(torch.device("cpu")))
    random = np.random.RandomState(0)
    images = 0
    for logits, labels in itertools.chain([first], pieces):
        if (logits.shape[1], logits.ndim) != (first[0].shape[1], first[0].ndim):
            raise Refusal(f"Logits of shape {list(logits.shape)} are unlike the first batch's.")
        prediction = _prediction(logits)
        prediction.scores = {score.name: score(prediction) for score in info.scores}
        # The number of images is not known yet, so after one to each block they go at random.
        positions = images + np.arange(len(labels))
        blocks = np.where(positions < BLOCKS, positions, random.randint(BLOCKS, size=len(labels)))
        metrics.add(Outcomes(prediction, labels, torch.from_numpy(blocks)))
        images += len(labels)
    info.images = images
    metrics.finish()
    results = summarise(metrics).results
    del results["fingerprint"]
    return as_json(results)


def _info(logits: Tensor, labels: Tensor, classes: Sequence[str] | None) -> SetInfo:
    names = tuple(map(str, range(logits.shape[1]) if classes is None else classes))
    if len(names) != logits.shape[1]:
        raise Refusal(f"There are {len(names)} classes, and logits for {logits.shape[1]}.")
    task = Task(segmentation=labels.ndim == 3, classes=names, size=(1, 1), mean=(), std=())
    candidates = [kind() for kind in scores.BUILT_IN]
    return SetInfo(
        task=task,
        images=1,
        fingerprint=digest("logits"),
        scores=scores.available(candidates, _prediction(logits).draws),
        has_unknown_labels=True,  # it may have
    )


def _prediction(logits: Tensor) -> Prediction:
    return pool([logits], CrossEntropy(), inputs=logits)


def _pieces(
    batches: Iterable[tuple[Any, Any]], ignore: Collection[int] | None, class_axis: int | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Logits [B, C, *S] and int64 labels [B, *S], a few images at a time."""
    for number, batch in enumerate(batches):
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise Refusal("Each batch must be (logits, labels). For a single one, give [batch].")
        logits, labels = map(_as_array, batch)
        if labels.ndim in (2, 4) and labels.shape[1] == 1:
            labels = labels.squeeze(1)
        if labels.ndim not in (1, 3) or logits.shape[:1] != labels.shape[:1]:
            raise _misfit(number, logits, labels)
        if not len(labels):
            continue
        logits = _classes_second(logits, labels, class_axis, number)
        step = max(1, VALUES_AT_ONCE // (logits.shape[1] * labels[0].size))
        for start in range(0, len(labels), step):
            part = slice(start, start + step)
            yield _checked(logits[part], labels[part], ignore, number)


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


def _classes_second(
    logits: np.ndarray, labels: np.ndarray, class_axis: int | None, number: int
) -> np.ndarray:
    if logits.shape == labels.shape:  # one logit for two classes
        return np.expand_dims(logits, 1)
    if logits.ndim != labels.ndim + 1:
        raise _misfit(number, logits, labels)
    if class_axis is None and labels.ndim == 3:
        fits = {1: logits.shape[2:], -1: logits.shape[1:-1]}
        axes = [axis for axis, size in fits.items() if size == labels.shape[1:]]
        if len(axes) != 1:
            raise Refusal(
                f"Logits of shape {list(logits.shape)} beside masks of shape {list(labels.shape)} "
                "do not show which axis has the classes. Give class_axis=1 or class_axis=-1."
            )
        (class_axis,) = axes
    return np.moveaxis(logits, class_axis or 1, 1)


def _checked(
    values: np.ndarray, labels: np.ndarray, ignore: Collection[int] | None, number: int
) -> tuple[Tensor, Tensor]:
    logits = torch.from_numpy(np.array(values, np.float32))
    if logits.isnan().any() or logits.isposinf().any():
        raise Refusal(f"Batch {number} has logits that are not finite.")
    if logits.shape[1] > 1 and are_probabilities(logits):
        raise Refusal(f"Batch {number} holds probabilities. Give logits, or their logarithms.")
    logits = logits.clamp_(min=-1e4)  # the logarithm of a probability of 0
    if logits.shape[1] == 1:
        logits = as_two_logits(logits.squeeze(1))
    classes = logits.shape[1]
    if labels.ndim == 3:
        like_masks = torch.empty(1, 0, *labels.shape[1:])
        logits = logits_of(logits, like_masks, classes, segmentation=True)
    if logits.shape[2:] != labels.shape[1:]:
        raise _misfit(number, values, labels)
    try:
        checked = checked_labels(
            labels, classes, usually_ignored(classes) if ignore is None else ignore
        )
    except ValueError as error:
        raise Refusal(f"Batch {number} {error}.") from None
    return logits, torch.from_numpy(checked).long()


def _misfit(number: int, logits: np.ndarray, labels: np.ndarray) -> Refusal:
    return Refusal(
        f"Batch {number} has logits of shape {list(logits.shape)} beside labels of shape "
        f"{list(labels.shape)}. Give [B, C] beside [B], or [B, C, H, W] beside [B, H, W]."
    )
