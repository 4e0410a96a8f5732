"""What a method asks for trained networks. Reuse, resume and training are one look-up by a key."""

import gc
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqrun.core.geometry import normalise
from uqrun.data import windows
from uqrun.data.dataset import Data
from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal
from uqrun.evaluation.loop import Evaluator
from uqrun.losses.base import Loss
from uqrun.models.builder import ModelBuilder
from uqrun.models.copies import duplicate
from uqrun.models.fx import with_channels_last
from uqrun.models.probe import FrozenBackbone
from uqrun.models.weights import State, serialise
from uqrun.runtime import signals
from uqrun.runtime.device import Runtime
from uqrun.storage.files import digest, locked
from uqrun.training import near_miss
from uqrun.training.acceleration import prefers_channels_last
from uqrun.training.checkpoints import Checkpoint, Store
from uqrun.training.hook import TrainingHook
from uqrun.training.kept_features import KeptFeatures, keep_features
from uqrun.training.loop import Training, TrainingJob, snapshot_name
from uqrun.training.objective import Objective
from uqrun.training.optimizers import Optimizer
from uqrun.training.parallel import with_synchronised_batch_norm
from uqrun.training.rates import suited_to
from uqrun.training.selection import EpochSummary
from uqrun.training.settings import TrainerSettings
from uqrun.training.user_code import code_digests

log = logging.getLogger(__name__)

# Stands for uqrun's own code in every key. Raise it when the same recipe would train to other
# weights; the stored loss curves in the tests notice when one does.
TRAINING_VERSION = 1
BEST = "weights"  # the name in a checkpoint of the best epoch's weights


@dataclass(frozen=True)
class Provenance:
    """Where one of a run's networks came from."""

    key: str  # in the checkpoint store, if it was ever there
    weights: str  # their digest
    reused: bool
    train_s: float  # all that its training ever took


@dataclass(kw_only=True)
class Trainer:
    data: Data
    builder: ModelBuilder
    loss: Loss
    optimizer: Optimizer
    hook: TrainingHook
    settings: TrainerSettings
    evaluator: Evaluator
    seed: int
    own_member: int  # the member that is the run's own network
    given: Sequence[State]  # weights that take the place of training
    store: Store
    cache_dir: Path | None
    recipe: Callable[[], dict[str, Any]]  # all but the job, the data and the device
    on_epoch: Callable[[dict[str, Any]], None]
    train_s: float = 0  # in this process
    provenance: dict[str, Provenance] = field(default_factory=dict)
    _kept: dict[str, KeptFeatures] = field(default_factory=dict)
    _stages: list[object] = field(default_factory=list)

    @property
    def runtime(self) -> Runtime:
        return self.evaluator.runtime

    def network(self, member: int = 0) -> nn.Module:
        """A new copy of a trained member, in evaluation mode."""
        member += self.own_member
        # Hashed, not added, so that the ensembles of two seeds share no member.
        seed = digest(self.seed, member) if member else self.seed
        self.runtime.seed(seed, "initial")
        network = self.builder.build(self.runtime.device, member, again=True)
        if self.given or not self.settings.epochs:
            state = self.given[member] if self.given else network.state_dict()
            key = digest(serialise(state))
            provenance = Provenance(key, weights=key, reused=bool(self.given), train_s=0)
            self.provenance[f"member {member}"] = provenance
        else:
            self._keep_features(network)
            job = TrainingJob(
                seed=seed,
                optimizer=suited_to(self.optimizer, network, self.data.task),
                epochs=self.settings.epochs_for(len(self.data.training_windows)),
            )
            state = self._load(self._obtain(job, network), BEST)
        network.load_state_dict(state)
        self._reseed(member)
        return network.eval()

    def snapshots(self, optimizer: Optimizer, epochs: int) -> Iterator[State]:
        """Go on training the run's network, and give its state at the end of each epoch."""
        network = self.network()
        self._keep_features(network)
        if optimizer.backbone_lr is None:  # a pretrained part needs as much care as before
            first = suited_to(self.optimizer, network, self.data.task)
            optimizer = replace(optimizer, backbone_lr=first.backbone_lr)
        job = TrainingJob(
            seed=digest(self.seed, "snapshots"),
            optimizer=optimizer,
            epochs=epochs,
            start=digest(serialise(network.state_dict())),
            snapshots=True,
        )
        checkpoint = self._obtain(job, network)
        self._reseed("snapshots")
        return (self._load(checkpoint, snapshot_name(epoch)) for epoch in range(epochs))

    def inputs(self, split: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        """A whole split as the network's inputs, with their labels."""
        split = windows.for_evaluation(self._require(split))
        order = split.in_order(self.evaluator.batch_size)
        for images, labels in split.batches(order, self.runtime.device):
            yield normalise(images, self.data.task), labels

    def random_inputs(self, batches: int, size: int) -> Iterator[Tensor]:
        """Augmented training batches, each drawn independently."""
        self._require(self.data.train)
        train = self.data.training_windows
        size = min(size, len(train))
        order = [np.random.choice(len(train), size, replace=False) for _ in range(batches)]
        for images, labels in train.batches(order, self.runtime.device):
            augmented, _ = self.data.augmentation(images, labels)
            yield normalise(augmented, self.data.task)

    def forget_kept_features(self) -> None:
        """For when `train` and `val` will not be read again."""
        for features in self._kept.values():
            features.forget()

    def _keep_features(self, network: nn.Module) -> None:
        """Give a frozen backbone its features of `train` and `val`."""
        splits = [self._require(self.data.train), self._require(self.data.val)]
        for backbone in network.modules():
            if not isinstance(backbone, FrozenBackbone) or self.cache_dir is None:
                continue
            task = self.data.task
            key = digest(
                [digest(one.cpu().numpy().tobytes()) for one in backbone.state_dict().values()],
                [TRAINING_VERSION, backbone.description],
                [split.fingerprint for split in splits],
                [task.size, task.mean, task.std, self.runtime.device.type, self.runtime.precision],
            )
            if key not in self._kept:
                with self.runtime.autocast():
                    self._kept[key] = keep_features(
                        backbone.features,
                        (x for split in splits for x, _ in self.inputs(split)),
                        images=sum(len(windows.for_evaluation(split)) for split in splits),
                        folder=self.cache_dir / key,
                        about=f"features of a frozen backbone: {backbone.description}",
                    )
            backbone.kept = self._kept[key]

    def _require(self, split: ImageSet) -> ImageSet:
        name = next((name for name, one in self.data.by_name().items() if one is split), None)
        return self.data.require(name, "This method") if name else split

    def _reseed(self, stage: object) -> None:
        """What a method draws next is the same after a training and a reuse, but never repeats."""
        repeats = self._stages.count(stage)
        self._stages.append(stage)
        self.runtime.seed(self.seed, "fit", stage, *["again"] * repeats)

    def _load(self, checkpoint: Checkpoint, name: str) -> State:
        return self.runtime.from_leader(lambda: checkpoint.load_weights(name))

    def _obtain(self, job: TrainingJob, network: nn.Module) -> Checkpoint:
        """The recipe's finished checkpoint. If there is none, it is trained from `network`."""
        self._require(self.data.train)
        self._require(self.data.val)
        identity = self._identity_of(job)
        checkpoint = self.store.checkpoint(self.runtime.from_leader(lambda: digest(identity)))
        if checkpoint.key in self.provenance:
            return checkpoint

        def on_epoch(summary: EpochSummary) -> None:
            self.on_epoch({"checkpoint": checkpoint.key, **summary})

        with self._lock(checkpoint):
            record = self.runtime.from_leader(lambda: self.store.reusable_record(checkpoint))
            reused = record is not None
            if record:
                log.info("Reusing checkpoint %s", checkpoint.key)
                for summary in record["history"]:
                    on_epoch(summary)
            else:
                log.info("Training checkpoint %s", checkpoint.key)
                if self.optimizer.lr == "auto":
                    log.info("The rate peaks at %s", job.optimizer.rates_in_words())
                if self.runtime.leader:
                    self._begin(checkpoint, identity)
                with signals.deferred():
                    record = self._train(job, network, checkpoint, on_epoch)
                    if self.runtime.leader:
                        checkpoint.finish(record | {"recipe": identity})
        weights = self.runtime.from_leader(lambda: record["files"][BEST])
        self.provenance[checkpoint.key] = Provenance(
            checkpoint.key, weights, reused, record["train_s"]
        )
        return checkpoint

    def _begin(self, checkpoint: Checkpoint, identity: dict[str, Any]) -> None:
        if not checkpoint.beginning():
            near_miss.explain(identity, self.store.checkpoints())
        self.store.begin(checkpoint, identity)

    def _identity_of(self, job: TrainingJob) -> dict[str, Any]:
        data = self.data
        runtime = self.runtime
        recipe = self.recipe()
        return {
            **recipe,
            "code": recipe["code"] | code_digests([type(job.optimizer).__module__]),
            "training_version": TRAINING_VERSION,
            **vars(job),
            "optimizer": job.optimizer.effective_settings(),
            "data": [data.train.fingerprint, data.val.fingerprint, len(data.task.classes)],
            "runtime": [runtime.device.type, runtime.precision, runtime.world],
        }

    def _lock(self, checkpoint: Checkpoint) -> AbstractContextManager[None]:
        if not self.runtime.leader:
            return nullcontext()
        return locked(checkpoint.lock, "training the same network")

    @torch.enable_grad()  # a method may ask for its network under no_grad
    def _train(
        self,
        job: TrainingJob,
        network: nn.Module,
        checkpoint: Checkpoint,
        on_epoch: Callable[[EpochSummary], None],
    ) -> dict[str, Any]:
        started = time.monotonic()
        training = Training(
            objective=self._objective(network),
            data=self.data,
            job=job,
            settings=self.settings,
            evaluator=self.evaluator,
            checkpoint=checkpoint,
        )
        with self.runtime.repeatable():
            progress = training.run(on_epoch)
        del training
        gc.collect()  # a step and its speed-ups refer to each other, and hold device memory

        network.load_state_dict(network.state_dict() | progress.best)
        self.runtime.seed(job.seed, "after training")
        with torch.no_grad():
            self.hook.after_training(network.eval(), self.inputs(self.data.train))
        if self.runtime.leader:
            progress.files[BEST] = checkpoint.save_weights(BEST, network.state_dict())
        self.train_s += time.monotonic() - started
        return {
            **self.store.launch.signature(),
            "train_s": progress.train_s,
            "files": progress.files,
            "history": progress.history,
        }

    def _objective(self, network: nn.Module) -> Objective:
        """It trains a copy, so that fresh weights are scored in the same network as reused ones."""
        runtime = self.runtime
        if min(self.settings.batch_size, len(self.data.training_windows)) < runtime.world:
            raise Refusal(
                "trainer.batch_size and the training split need an image for each of "
                f"{runtime.world} ranks."
            )
        network = with_synchronised_batch_norm(duplicate(network), runtime)
        if prefers_channels_last(network, self.data.task, runtime):
            network = with_channels_last(network, self.data.task)
        self.loss.to(runtime.device)
        self.loss.set_class_weights(torch.from_numpy(self.data.train.class_counts))
        return Objective(network, self.loss, self.hook, self.data, runtime)
