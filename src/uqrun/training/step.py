"""One step of training, with all the state that it changes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from uqrun.data.dataset import Data
from uqrun.errors import Refusal
from uqrun.runtime.device import Runtime
from uqrun.training import acceleration
from uqrun.training.objective import Objective
from uqrun.training.optimizers import Optimizer
from uqrun.training.parallel import with_averaged_gradients
from uqrun.training.settings import TrainerSettings

SMALLEST_WEIGHT = 1e-6  # a batch may have no labelled pixel at all


class TrainingStep:
    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        data: Data,
        settings: TrainerSettings,
        runtime: Runtime,
        *,
        epochs: int,
    ) -> None:
        self._network = objective.network
        self._augment = data.augmentation
        self._runtime = runtime
        parameters: list[Tensor] = [p for p in self._network.parameters() if p.requires_grad]
        if not parameters:
            raise Refusal(
                "model: the network has nothing to train. "
                "Set trainer.epochs=0 to evaluate it as it is."
            )
        self._lr = torch.tensor(optimizer.lr, device=runtime.device)
        self._optimizer = optimizer.create(parameters, self._lr)
        self._scaler = torch.amp.GradScaler(
            runtime.device.type, enabled=runtime.precision == "fp16"
        )
        self._loss_and_weight = torch.zeros(2, dtype=torch.float64, device=runtime.device)

        is_own_network = type(self._network).__module__.startswith("uqrun.")
        speed_ups = acceleration.choose(
            settings.compile,
            runtime,
            capturable=is_own_network
            and acceleration.is_capturable(*objective.modules(), objective.hook, optimizer),
            pixels=epochs * len(data.training_windows) * math.prod(data.task.size),
        )
        forward = with_averaged_gradients(objective, runtime)
        self._run: Callable[[Tensor, Tensor], None] = partial(self._plain_step, forward)
        if speed_ups.compile:
            self._run = acceleration.CompiledStep(self._plain_step, forward, self._network, runtime)
        if speed_ups.graph:
            self._run = acceleration.GraphedStep(self._run, settings.batch_size, runtime)

    def __call__(self, images: Tensor, labels: Tensor, lr: float) -> None:
        self._lr.fill_(lr)
        self._run(images, labels)

    def _plain_step(self, forward: acceleration.Forward, images: Tensor, labels: Tensor) -> None:
        self._optimizer.zero_grad()  # a speed-up that failed may have left some
        loss, weight = forward(*self._augment(images, labels))
        over_ranks = self._runtime.sum(torch.stack([loss.detach(), weight]))
        _, total_weight = over_ranks
        # DDP takes the mean of the ranks' gradients, so each divides by the mean of their weights.
        mean_weight = total_weight.clamp(min=SMALLEST_WEIGHT) / self._runtime.world
        self._scaler.scale(loss / mean_weight).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()  # gradients would keep hold of a graph's memory
        self._loss_and_weight += over_ranks

    def mean_loss(self) -> float:
        """Over the steps since `reset_loss`. It makes the host wait for the device."""
        loss, weight = self._loss_and_weight.tolist()
        return loss / max(weight, SMALLEST_WEIGHT)

    def reset_loss(self) -> None:
        self._loss_and_weight.zero_()

    def release_memory(self) -> None:
        if isinstance(self._run, acceleration.GraphedStep):
            self._run.release()

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "loss_and_weight": self._loss_and_weight,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        # Loading put a copy in the place of the tensor that each step changes.
        for group in self._optimizer.param_groups:
            group["lr"] = self._lr
        self._scaler.load_state_dict(state["scaler"])
        self._loss_and_weight.copy_(state["loss_and_weight"])
