"""What a method asks for trained networks. Reuse, resume and fresh training are one look-up by the recipe's key."""

import copy
import gc
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqrun.data.image_set import ImageSet
from uqrun.data.source import Data
from uqrun.errors import Refusal
from uqrun.files import digest, locked
from uqrun.geometry import normalise
from uqrun.losses.base import Loss
from uqrun.models.blueprint import Blueprint, channels_last, probe
from uqrun.models.weights import State, serialise
from uqrun.runtime import signals
from uqrun.runtime.device import Runtime
from uqrun.training.acceleration import prefers_channels_last
from uqrun.training.loop import Recipe, Training
from uqrun.training.optimizers import Optimizer
from uqrun.training.parallel import with_synchronised_batch_norm
from uqrun.training.settings import TrainerSettings
from uqrun.training.store import Checkpoint

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Trainer:
    data: Data
    blueprint: Blueprint
    loss: Loss
    optimizer: Optimizer
    settings: TrainerSettings
    runtime: Runtime
    seed: int
    member: int  # the member that is the run's own network
    given: Sequence[State]  # weights that take the place of training
    store: Path
    identity: dict[str, Any]  # the settings and the code that shape the weights
    launch: str  # names the command, so that `retrain` trains once for all its jobs
    retrain: bool
    on_epoch: Callable[[dict[str, Any]], None]
    train_s: float = 0
    _used: dict[object, dict[str, Any]] = field(default_factory=dict)

    @property
    def checkpoints(self) -> list[dict[str, Any]]:
        return list(self._used.values())

    def network(self, member: int = 0) -> nn.Module:
        """A new copy of a trained member, in evaluation mode. What follows is seeded alike, trained or reused."""
        member += self.member
        # Hashed, not added, so that the ensembles of two seeds share no member.
        recipe = Recipe(digest(self.seed, member) if member else self.seed, self.optimizer, self.settings.epochs)
        network = self._initial(recipe)
        if self.given or not recipe.epochs:
            state = self.given[member] if self.given else network.state_dict()
            self._used[member] = {"key": digest(serialise(state)), "reused": bool(self.given), "train_s": 0}
        else:
            state = self._load(self._obtain(member, recipe, network), "weights")
        network.load_state_dict(state)
        self.runtime.seed(self.seed, "fit", member)
        return network.eval()

    def snapshots(self, optimizer: Optimizer, epochs: int) -> Iterator[State]:
        """Go on training the run's network, and give its state at the end of each epoch."""
        network = self.network()
        recipe = Recipe(
            digest(self.seed, "snapshots"), optimizer, epochs, digest(serialise(network.state_dict())), True
        )
        checkpoint = self._obtain("snapshots", recipe, network)
        self.runtime.seed(self.seed, "fit", "snapshots")
        return (self._load(checkpoint, f"epoch_{epoch + 1}") for epoch in range(epochs))

    def inputs(self, images: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        """A whole split as the network's inputs, with their labels."""
        order = images.in_batches(self.settings.eval_batch_size)
        for batch, labels in images.batches(order, self.runtime.device):
            yield normalise(batch, self.data.task), labels

    def random_inputs(self, batches: int, size: int) -> Iterator[Tensor]:
        """Augmented training batches, each drawn independently."""
        train = self.data.train
        order = [np.random.choice(len(train), min(size, len(train)), replace=False) for _ in range(batches)]
        for batch in train.batches(order, self.runtime.device):
            yield normalise(self.data.augmentation.augment(*batch)[0], self.data.task)

    def _initial(self, recipe: Recipe) -> nn.Module:
        self.runtime.seed(recipe.seed, "initial")
        return self.blueprint.build(self.runtime.device)

    def _load(self, checkpoint: Checkpoint, name: str) -> State:
        return self.runtime.broadcast(checkpoint.load_weights(name) if self.runtime.leader else None)

    def _obtain(self, member: object, recipe: Recipe, network: nn.Module) -> Checkpoint:
        runtime, data = self.runtime, self.data
        identity = self.identity | asdict(recipe)
        identity["data"] = [data.train.fingerprint, data.val.fingerprint, len(data.task.classes)]
        identity["runtime"] = [runtime.device.type, runtime.precision, runtime.world]
        checkpoint = Checkpoint(self.store / runtime.broadcast(digest(identity)))
        if member in self._used:
            return checkpoint

        def on_epoch(line: dict[str, float]) -> None:
            self.on_epoch({"checkpoint": checkpoint.key, **line})

        with locked(checkpoint.folder / "lock", "training the same network") if runtime.leader else nullcontext():
            record = runtime.broadcast(checkpoint.record() if runtime.leader else None)
            reused = runtime.broadcast(record is not None and (not self.retrain or record["launch"] == self.launch))
            log.info("%s checkpoint %s", "Reusing" if reused else "Training", checkpoint.key)
            if reused:
                for line in record["history"]:
                    on_epoch(line)
            else:
                with signals.deferred():
                    record = self._train(recipe, network, checkpoint, on_epoch) | {"recipe": identity}
                    if runtime.leader:
                        checkpoint.finish(record)
        self._used[member] = {"key": checkpoint.key, "reused": reused, "train_s": record["train_s"]}
        return checkpoint

    @torch.enable_grad()  # a method may ask for its network under no_grad
    def _train(
        self, recipe: Recipe, network: nn.Module, checkpoint: Checkpoint, on_epoch: Callable[[dict[str, float]], None]
    ) -> dict[str, Any]:
        runtime, task, started = self.runtime, self.data.task, time.monotonic()
        if min(self.settings.batch_size, len(self.data.train)) < runtime.world:
            raise Refusal(f"trainer.batch_size and the training split need an image for each of {runtime.world} ranks.")
        # A copy is trained, so that the caller loads fresh weights into the same network as reused ones.
        network = with_synchronised_batch_norm(copy.deepcopy(network), runtime)
        if prefers_channels_last(network, task, runtime.device):
            network = channels_last(network, probe(task, runtime.device))
        self.loss.to(runtime.device).weigh(torch.from_numpy(self.data.train.class_counts))
        with runtime.repeatable():
            progress = Training(network, self.loss, self.data, recipe, self.settings, runtime, checkpoint).run(on_epoch)
        gc.collect()  # the loop and its step refer to each other, and hold a step's device memory
        if runtime.leader:
            progress.files["weights"] = checkpoint.save_weights("weights", progress.best)
        self.train_s += time.monotonic() - started
        return {
            "launch": self.launch,
            "train_s": progress.train_s,
            "files": progress.files,
            "history": progress.history,
        }
