"""One step of training, with all the state that it changes."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from uqrun.core.built_in import is_built_in
from uqrun.core.task import Task
from uqrun.data.dataset import Data
from uqrun.errors import Refusal
from uqrun.models.layers import backbone_parameters
from uqrun.runtime.device import Runtime
from uqrun.runtime.graphs import GraphedStep, is_capturable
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
        self._settings = settings
        self._parameters = [one for one in self._network.parameters() if one.requires_grad]
        if not self._parameters:
            raise Refusal(
                "model: the network has nothing to train. "
                "Set trainer.epochs=0 to evaluate it as it is."
            )
        groups = self._groups(optimizer, data.task)
        self._rates = {
            multiple: torch.tensor(optimizer.lr, device=runtime.device) for multiple in groups
        }
        self._optimizer = optimizer.create(
            [{"params": groups[multiple], "lr": self._rates[multiple]} for multiple in groups],
            next(iter(self._rates.values())),
        )
        self._scaler = torch.amp.GradScaler(
            runtime.device.type, enabled=runtime.precision == "fp16"
        )
        self._loss_and_weight = torch.zeros(2, dtype=torch.float64, device=runtime.device)

        parts = (*objective.modules(), objective.hook, optimizer)
        speed_ups = acceleration.choose(
            settings.compile,
            runtime,
            capturable=is_built_in(type(self._network)) and is_capturable(*parts),
            pixels=epochs * len(data.training_windows) * math.prod(data.task.size),
        )
        forward = with_averaged_gradients(objective, runtime)
        self._without_sync = getattr(forward, "no_sync", nullcontext)
        self._run: Callable[[Tensor, Tensor], None] = partial(self._plain_step, forward)
        if speed_ups.compile:
            self._run = acceleration.CompiledStep(self._plain_step, forward, self._network, runtime)
        if speed_ups.graph:
            images_in_step = settings.batch_size * settings.accumulate
            self._run = GraphedStep(self._run, images_in_step, runtime, "Training")

    def _groups(self, optimizer: Optimizer, task: Task) -> dict[float, list[nn.Parameter]]:
        """The parameters, by the multiple of the rate at which they learn."""
        multiple = optimizer.backbone_lr
        if not multiple or multiple == 1:  # at 0 the backbone is not among them
            return {1: self._parameters}
        backbone = backbone_parameters(self._network, task)
        groups: dict[float, list[nn.Parameter]] = defaultdict(list)
        for parameter in self._parameters:
            groups[multiple if parameter in backbone else 1].append(parameter)
        return groups

    def __call__(self, images: Tensor, labels: Tensor, lr: float, batch_sizes: list[int]) -> None:
        """The images pass through the network in batches of these sizes."""
        for multiple, rate in self._rates.items():
            rate.fill_(lr * multiple)
        self._batch_sizes = batch_sizes
        self._run(images, labels)

    def _plain_step(self, forward: acceleration.Forward, images: Tensor, labels: Tensor) -> None:
        self._optimizer.zero_grad()  # a speed-up that failed may have left some
        totals = self._backward(forward, *self._augment(images, labels))
        if self._settings.clip:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()  # gradients would keep hold of a graph's memory
        self._loss_and_weight += totals

    def _backward(self, forward: acceleration.Forward, images: Tensor, labels: Tensor) -> Tensor:
        """Leaves the gradient of the mean loss. Returns the sums of the losses and the weights."""
        batches = list(zip(images.split(self._batch_sizes), labels.split(self._batch_sizes)))
        totals: list[Tensor] = []
        for number, batch in enumerate(batches, start=1):
            with nullcontext() if number == len(batches) else self._without_sync():
                loss, weight = forward(*batch)
                totals.append(self._runtime.sum(torch.stack([loss.detach(), weight])))
                # The step's weight is known only at its end, so the first batch's stands in.
                _, first_weight = totals[0]
                guess = first_weight.clamp(min=SMALLEST_WEIGHT) * len(batches)
                # DDP takes the mean of the ranks' gradients, not their sum.
                self._scaler.scale(loss / (guess / self._runtime.world)).backward()
        total = torch.stack(totals).sum(dim=0)
        if len(batches) > 1:
            _, step_weight = total
            correction = guess / step_weight.clamp(min=SMALLEST_WEIGHT)
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.grad *= correction
        return total

    def mean_loss(self) -> float:
        """Over the steps since `reset_loss`. It makes the host wait for the device."""
        loss, weight = self._loss_and_weight.tolist()
        return loss / max(weight, SMALLEST_WEIGHT)

    def reset_loss(self) -> None:
        self._loss_and_weight.zero_()

    def release_memory(self) -> None:
        if isinstance(self._run, GraphedStep):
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
        for group, rate in zip(self._optimizer.param_groups, self._rates.values()):
            group["lr"] = rate
        self._scaler.load_state_dict(state["scaler"])
        self._loss_and_weight.copy_(state["loss_and_weight"])
