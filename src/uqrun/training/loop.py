"""The training loop. It does not know that methods exist.

A step's randomness follows from the seed and the step's number, so no random state is ever saved.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import numpy as np
from torch import Tensor

from uqrun.core.geometry import normalise
from uqrun.core.prediction import Prediction, pool
from uqrun.data.dataset import Data
from uqrun.errors import Refusal
from uqrun.evaluation.loop import Evaluator
from uqrun.evaluation.validation import Validation
from uqrun.models.copies import unshared_state
from uqrun.models.freezing import start_training
from uqrun.models.weights import State, on_cpu
from uqrun.runtime import signals
from uqrun.training.checkpoints import Checkpoint
from uqrun.training.objective import Objective
from uqrun.training.optimizers import Optimizer
from uqrun.training.selection import EpochSummary, best_epoch, has_stalled
from uqrun.training.settings import TrainerSettings
from uqrun.training.step import TrainingStep

log = logging.getLogger(__name__)

STEPS_BETWEEN_CHECKS = 32  # each look at the loss makes the host wait for the device


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """What tells one training from another within a run."""

    seed: int | str
    optimizer: Optimizer
    epochs: int
    start: str | None = None  # the digest of the weights that it goes on from
    snapshots: bool = False  # whether each epoch's end state is kept


@dataclass
class Progress:
    step: int = 0
    train_s: float = 0
    best: State = field(default_factory=dict)
    history: list[EpochSummary] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # each saved snapshot's digest


@dataclass(kw_only=True)
class Training:
    objective: Objective
    data: Data
    job: TrainingJob
    settings: TrainerSettings
    evaluator: Evaluator
    checkpoint: Checkpoint

    def __post_init__(self) -> None:
        self.runtime = self.evaluator.runtime
        self.network = self.objective.network
        self.step = TrainingStep(
            self.objective,
            self.job.optimizer,
            self.data,
            self.settings,
            self.runtime,
            epochs=self.job.epochs,
        )
        self.checkpoint.expect_to_save(self.network.state_dict())
        self.progress = Progress()
        self._clock = time.monotonic()

    def run(self, on_epoch: Callable[[EpochSummary], None]) -> Progress:
        """Train from the last saved state to the end. A signal saves, and raises `Interrupted`."""
        self._resume()
        for summary in self.progress.history:
            on_epoch(summary)
        for epoch in range(len(self.progress.history), self.job.epochs):
            if self._has_stalled():
                log.info("Stopping early: %d epochs brought no gain", self.settings.patience)
                break
            self._train_epoch(epoch)
            summary = self._end_epoch(epoch)
            self._between_steps(epoch_end=True)
            on_epoch(summary)
            log.info("Epoch %d/%d: %s", epoch + 1, self.job.epochs, self._in_words(summary))
        self._add_elapsed_time()
        return self.progress

    def _train_epoch(self, epoch: int) -> None:
        batches = self._batch_order(epoch)
        steps = list(batched(batches, self.settings.accumulate))
        all_steps = self.job.epochs * len(steps)
        done = self.progress.step - epoch * len(steps)
        order = [np.concatenate(step) for step in steps[done:]]
        loaded = zip(self.data.training_windows.batches(order, self.runtime.device), steps[done:])
        title = f"Epoch {epoch + 1}/{self.job.epochs}"
        self.objective.loss.epoch.fill_(epoch)
        start_training(self.network)
        for (images, labels), step in self.runtime.progress_bar(loaded, title, len(steps), done):
            self.runtime.seed(self.job.seed, "step", self.progress.step, self.runtime.rank)
            lr = self.job.optimizer.rate(epoch, progress=self.progress.step / all_steps)
            self.step(images, labels, lr, batch_sizes=[len(batch) for batch in step])
            self.progress.step += 1
            self._between_steps(epoch_end=False)
        self.step.release_memory()

    def _batch_order(self, epoch: int) -> list[np.ndarray]:
        """This rank's part of each shuffled batch. A tiny last batch joins the one before it."""
        self.runtime.seed(self.job.seed, "order", epoch)
        images = len(self.data.training_windows)
        size = self.settings.batch_size
        smallest = min(size, 2 * self.runtime.world)  # batch norm needs two images on each rank
        starts = [start for start in range(size, images, size) if images - start >= smallest]
        batches = np.split(np.random.permutation(images), starts)
        return [self.runtime.own_share(batch) for batch in batches]

    def _between_steps(self, *, epoch_end: bool) -> None:
        stop = self.runtime.any(bool(signals.received))
        due = self.checkpoint.is_due(self.settings.save_minutes, epoch_end=epoch_end)
        save = self.runtime.leader and (stop or due)
        if save or self.progress.step % STEPS_BETWEEN_CHECKS == 0:
            self._require_finite(self.step.mean_loss(), "training loss")
        if save:
            self._add_elapsed_time()
            self.checkpoint.save_state(vars(self.progress) | self.step.state_dict())
        if stop:
            self.runtime.barrier()  # no rank leaves before the leader has saved
            log.warning("Saved at step %d. The same command goes on from there", self.progress.step)
            raise signals.Interrupted

    def _end_epoch(self, epoch: int) -> EpochSummary:
        loss = self.step.mean_loss()
        self._require_finite(loss, "training loss")
        self.step.reset_loss()
        validation = self._validate()
        self._require_finite(validation.nll, "validation NLL")

        if self.job.snapshots and self.runtime.leader:
            name = snapshot_name(epoch)
            self.progress.files[name] = self.checkpoint.save_weights(
                name, self.network.state_dict()
            )
        mid_epoch = (epoch + 0.5) / self.job.epochs
        summary = {
            "epoch": epoch + 1,
            "lr": self.job.optimizer.rate(epoch, progress=mid_epoch),
            "loss": loss,
            "val_nll": validation.nll,
            "val_accuracy": validation.accuracy,
            "val_miou": validation.miou,
        }
        self.progress.history.append(summary)
        if best_epoch(self.progress.history, self.settings.select) == epoch:
            self.progress.best = on_cpu(unshared_state(self.network))
        return summary

    def _has_stalled(self) -> bool:
        """A method that asks for snapshots gets them all."""
        patience = None if self.job.snapshots else self.settings.patience
        return has_stalled(self.progress.history, self.settings.select, patience)

    def _in_words(self, summary: EpochSummary) -> str:
        titles = {"loss": "loss", "val_nll": "val NLL", "val_accuracy": "val accuracy"}
        if self.data.task.segmentation:
            titles["val_miou"] = "val mIoU"
        return ", ".join(f"{title} {summary[key]:.4f}" for key, title in titles.items())

    def _validate(self) -> Validation:
        if self.runtime.world > 1:  # on the CPU each rank has its own batch-norm statistics
            buffers = self.runtime.from_leader(lambda: on_cpu(dict(self.network.named_buffers())))
            self.network.load_state_dict(buffers, strict=False)
        self.network.eval()
        validation = Validation(self.data.task, self.runtime)
        self.evaluator.feed("val", self.data.val, self._predict, [validation])
        return validation

    def _predict(self, images: Tensor) -> Prediction:
        x = normalise(images, self.data.task)
        with self.runtime.autocast():
            outputs = self.network(x)
        return pool([outputs], self.objective.loss, x)

    def _require_finite(self, value: float, name: str) -> None:
        if math.isfinite(value):
            return
        is_a_methods_own = self.job.start is not None
        setting = "method.lr" if is_a_methods_own else "optimizer.lr"
        remedy = f"Lower {setting} (it is {self.job.optimizer.lr})"
        if self.runtime.precision != "fp32":
            remedy += " or set trainer.precision=fp32"
        raise Refusal(
            f"Training diverged: the {name} is not finite ({value}) by step {self.progress.step}. "
            f"{remedy}."
        )

    def _resume(self) -> None:
        state: dict[str, Any] | None = self.runtime.from_leader(self.checkpoint.load_state)
        if state is None:
            return
        self.step.load_state_dict(state)
        self.progress = Progress(**{name: state[name] for name in vars(self.progress)})
        epoch = len(self.progress.history) + 1
        log.info("Resuming at step %d, in epoch %d", self.progress.step, epoch)

    def _add_elapsed_time(self) -> None:
        now = time.monotonic()
        self.progress.train_s += now - self._clock
        self._clock = now


def snapshot_name(epoch: int) -> str:
    return f"epoch_{epoch + 1}"
