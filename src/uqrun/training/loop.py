"""The training loop. It does not know that methods exist.

Each step's randomness is a function of the seed and the step's number, so the position is all the random state.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from uqrun.data.source import Data
from uqrun.errors import Refusal
from uqrun.geometry import normalise
from uqrun.losses.base import Loss
from uqrun.models.weights import State, on_cpu
from uqrun.prediction import at_label
from uqrun.runtime import signals
from uqrun.runtime.device import Runtime
from uqrun.training import acceleration
from uqrun.training.optimizers import Optimizer
from uqrun.training.parallel import with_averaged_gradients
from uqrun.training.settings import TrainerSettings
from uqrun.training.store import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """What tells one training from another within a run."""

    seed: int | str
    optimizer: Optimizer
    epochs: int
    start: str | None = None  # the key of the weights that it goes on from
    snapshots: bool = False  # whether each epoch's end state is kept


@dataclass
class Progress:
    step: int = 0
    train_s: float = 0
    best: State = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)


def batch_order(images: int, batch_size: int, runtime: Runtime) -> list[np.ndarray]:
    """This rank's part of each batch of a shuffled epoch. A tiny last batch joins the one before it."""
    cuts = [cut for cut in range(batch_size, images, batch_size) if images - cut >= min(batch_size, 2 * runtime.world)]
    return [batch[runtime.rank :: runtime.world] for batch in np.split(np.random.permutation(images), cuts)]


@dataclass
class Training:
    network: nn.Module
    loss: Loss
    data: Data
    recipe: Recipe
    settings: TrainerSettings
    runtime: Runtime
    checkpoint: Checkpoint

    def __post_init__(self) -> None:
        device = self.runtime.device
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise Refusal("model: the network has nothing to train. Set trainer.epochs=0 to evaluate it as it is.")
        self.lr = torch.tensor(self.recipe.optimizer.lr, device=device)
        self.optimizer = self.recipe.optimizer.create(self.parameters, self.lr)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.runtime.precision == "fp16")
        self.totals = torch.zeros(2, dtype=torch.float64, device=device)  # this epoch's loss and weight
        self.progress, self.clock = Progress(), time.monotonic()

        pixels = self.recipe.epochs * len(self.data.train) * math.prod(self.data.task.size)
        built_in = acceleration.is_built_in(self.network, self.loss, self.recipe.optimizer)
        speed_ups = acceleration.choose(self.settings.compile, self.runtime, built_in, pixels)
        self.parallel_network = with_averaged_gradients(self.network, self.runtime)
        self.step: Callable[[Tensor, Tensor], None] = partial(self._step, self._forward)
        if speed_ups.compile:
            self.step = acceleration.CompiledStep(self._step, self._forward, self.network, self.runtime)
        self.graphed = None
        if speed_ups.graph:
            self.step = self.graphed = acceleration.GraphedStep(self.step, self.settings.batch_size, self.runtime)

    def run(self, on_epoch: Callable[[dict[str, float]], None]) -> Progress:
        """Train from the last saved state to the end. A signal saves between two steps and raises `Interrupted`."""
        runtime, train, epochs = self.runtime, self.data.train, self.recipe.epochs
        self._resume()
        for line in self.progress.history:
            on_epoch(line)
        for epoch in range(len(self.progress.history), epochs):
            runtime.seed(self.recipe.seed, "order", epoch)
            order = batch_order(len(train), self.settings.batch_size, runtime)
            done = self.progress.step - epoch * len(order)
            self.loss.epoch.fill_(epoch)
            self.network.train()
            quiet = None if runtime.leader else True
            batches = train.batches(order[done:], runtime.device)
            for batch in tqdm(batches, f"Epoch {epoch + 1}/{epochs}", len(order), False, initial=done, disable=quiet):
                runtime.seed(self.recipe.seed, "step", self.progress.step, runtime.rank)
                self.lr.fill_(self.recipe.optimizer.rate(epoch, self.progress.step / (epochs * len(order))))
                self.step(*batch)
                self.progress.step += 1
                self._between_steps(epoch_end=False)
            if self.graphed:
                self.graphed.release()
            line = self._end_epoch(epoch, self.recipe.optimizer.rate(epoch, (epoch + 0.5) / epochs))
            self._between_steps(epoch_end=True)
            on_epoch(line)
            log.info(
                "Epoch %d/%d: loss %.4f, val NLL %.4f, val accuracy %.4f", epoch + 1, epochs, *[*line.values()][2:]
            )
        self._tick()
        return self.progress

    def _forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with self.runtime.autocast():
            outputs = self.parallel_network(normalise(images, self.data.task))
        return self.loss(outputs, labels)

    def _step(self, forward: acceleration.Forward, images: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()  # a capture that failed may have left some
        total, weight = forward(*self.data.augmentation.augment(images, labels))
        totals = self.runtime.sum(torch.stack([total.detach(), weight]))
        # DDP takes the mean of the ranks' gradients, so each divides by the mean of their weights.
        mean_weight = totals[1].clamp(min=1e-6) / self.runtime.world
        self.scaler.scale(total / mean_weight).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()  # gradients would keep hold of a graph's memory
        self.totals += totals

    def _between_steps(self, epoch_end: bool) -> None:
        stop = self.runtime.any(bool(signals.received))
        save = self.runtime.leader and (stop or self.checkpoint.is_due(self.settings.save_minutes, epoch_end))
        if save or self.progress.step % 32 == 0:  # each look makes the host wait for the device
            self._require_finite(float(self.totals[0]), "training loss")
        if save:
            self._tick()
            self.checkpoint.save_state(vars(self.progress) | {"totals": self.totals} | self._states())
        if stop:
            self.runtime.barrier()  # no rank leaves before the leader has saved
            log.warning("Saved at step %d. The same command goes on from there", self.progress.step)
            raise signals.Interrupted

    def _end_epoch(self, epoch: int, lr: float) -> dict[str, float]:
        total, weight = self.totals.tolist()
        self._require_finite(total, "training loss")
        self.totals.zero_()
        nll, accuracy = self._validate()
        self._require_finite(nll, "validation NLL")
        progress = self.progress
        if all(nll < line["val_nll"] for line in progress.history):
            progress.best = on_cpu(self.network.state_dict())
        if self.recipe.snapshots and self.runtime.leader:
            name = f"epoch_{epoch + 1}"
            progress.files[name] = self.checkpoint.save_weights(name, self.network.state_dict())
        line = {"epoch": epoch + 1, "lr": lr, "loss": total / max(weight, 1e-6), "val_nll": nll}
        progress.history.append(line | {"val_accuracy": accuracy})
        return progress.history[-1]

    @torch.no_grad()
    def _validate(self) -> tuple[float, float]:
        runtime, val = self.runtime, self.data.val
        if runtime.world > 1:  # without CUDA each rank has its own batch-norm statistics; the leader's are kept
            buffers = runtime.broadcast(on_cpu(dict(self.network.named_buffers())))
            self.network.load_state_dict(buffers, strict=False)
        self.network.eval()
        totals = torch.zeros(3, dtype=torch.float64, device=runtime.device)
        order = val.in_batches(self.settings.eval_batch_size)[runtime.rank :: runtime.world]
        for images, labels in val.batches(order, runtime.device):
            with runtime.autocast():
                outputs = self.network(normalise(images, self.data.task))
            log_probs, known = self.loss.log_probs(outputs.float()), labels >= 0
            rows = known, -at_label(log_probs, labels) * known, log_probs.max(1).indices == labels
            totals += torch.stack([values.sum(dtype=torch.float64) for values in rows])
        count, nll, right = runtime.sum(totals).tolist()
        return nll / count, right / count

    def _require_finite(self, value: float, name: str) -> None:
        if not math.isfinite(value):
            remedy = " or set trainer.precision=fp32" if self.runtime.precision != "fp32" else ""
            setting = "method.lr" if self.recipe.snapshots else "optimizer.lr"
            raise Refusal(
                f"Training diverged: the {name} is not finite ({value}) by step {self.progress.step}. "
                f"Lower {setting} (it is {self.recipe.optimizer.lr}){remedy}."
            )

    def _states(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("network", "optimizer", "scaler")}

    def _resume(self) -> None:
        state = self.runtime.broadcast(self.checkpoint.load_state() if self.runtime.leader else None)
        if state is None:
            return
        for name in self._states():
            getattr(self, name).load_state_dict(state.pop(name))
        for group in self.optimizer.param_groups:
            group["lr"] = self.lr
        self.totals.copy_(state.pop("totals"))
        self.progress = Progress(**state)
        log.info("Resuming at step %d, in epoch %d", self.progress.step, len(self.progress.history) + 1)

    def _tick(self) -> None:
        earlier, self.clock = self.clock, time.monotonic()
        self.progress.train_s += self.clock - earlier
