"""The plan of a run on a network and data that the caller holds."""

import copy
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from uqrun.config.given_weights import GivenWeights
from uqrun.core.task import Task
from uqrun.data.augment import Augmentation
from uqrun.data.dataset import Data
from uqrun.data.image_set import ImageSet
from uqrun.data.in_memory import InMemoryEntry, read_sample
from uqrun.data.memory import USED
from uqrun.data.splits import Splitting
from uqrun.errors import Refusal
from uqrun.models.builder import ModelBuilder
from uqrun.models.outputs import count_classes
from uqrun.models.weights import State, on_cpu

log = logging.getLogger(__name__)

# With these, `normalise` leaves the caller's inputs as they are.
AS_THEY_ARE = {"mean": 0.0, "std": 1 / 255}
SPLITTING = Splitting(held_out=0.1, test_share=0.2, split_seed=0)


@dataclass(frozen=True)
class HeldWeights(GivenWeights):
    """Nothing is known of where they came from."""

    state: State | None = None

    run = None
    memory = None

    def read_for(self, network: nn.Module) -> State:
        assert self.state is not None
        ours = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if ours != {name: tensor.shape for name, tensor in self.state.items()}:
            raise Refusal("The members of an ensemble must have the same layers.")
        return self.state


def copy_of(network: Any) -> nn.Module:
    if not isinstance(network, nn.Module):
        raise Refusal(f"The network must be a torch.nn.Module, not a {type(network).__name__}.")
    network = getattr(network, "_orig_mod", network)  # from torch.compile
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        network = network.module
    try:
        return copy.deepcopy(network).float().eval()
    except Exception as error:  # it is the caller's code
        raise Refusal(f"The network cannot be copied: {error}") from error


def held_weights(network: nn.Module) -> HeldWeights:
    return HeldWeights("", state=on_cpu(copy_of(network).state_dict()))


def builder_of(network: nn.Module, task: Task) -> ModelBuilder:
    return ModelBuilder(factory=partial(lambda **_: copy_of(network).cpu()), task=task)


@torch.no_grad()
def task_of(network: nn.Module, test: Any, classes: Sequence[str] | None, *, flip: bool) -> Task:
    """From the first test image, and from what the network makes of it."""
    _require_map_style("test", test)
    x, label = read_sample(test, 0, "test")
    channels, height, width = x.shape
    segmentation = label.ndim == 2
    if classes is None:
        try:
            outputs = copy_of(network).cpu()(torch.from_numpy(x).unsqueeze(0))
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(f"The network fails on test[0] of shape {x.shape}: {error}") from error
        classes = [str(label) for label in range(count_classes(outputs, segmentation))]
    return Task(
        segmentation=segmentation,
        classes=tuple(map(str, classes)),
        size=(height, width),
        mean=(AS_THEY_ARE["mean"],) * channels,
        std=(AS_THEY_ARE["std"],) * channels,
        flip=flip,
        score_at="labels",
        value_range=(0, 255),
    )


def data_of(
    datasets: Mapping[str, Any], task: Task, ignore: Collection[int], *, needs_calib: bool
) -> Data:
    """Without a `calib`, one that is needed is half of `val`."""
    sets = {}
    for name, dataset in datasets.items():
        _require_map_style(name, dataset)
        sets[name] = ImageSet.whole(InMemoryEntry(name, dataset, task, ignore))
    held_out = {name: sets.pop(name) for name in USED if name in sets}
    _require_apart(held_out, sets)
    if needs_calib and "val" in held_out and "calib" not in held_out:
        halves = SPLITTING.split({"test": sets["test"], "val": held_out["val"]})
        held_out |= {"val": halves.val, "calib": halves.calib}
    nothing = sets["test"].subset(np.zeros(len(sets["test"]), bool))
    return Data(
        train=held_out.get("train", nothing),
        val=held_out.get("val", nothing),
        calib=held_out.get("calib", nothing),
        tests=sets,
        drawn_from_train=(),
        task=task,
        augmentation=Augmentation.none(),
        splitting=SPLITTING,
        missing={},
        skipped=[],
        notes={},
    )


def _require_map_style(name: str, dataset: Any) -> None:
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
        raise Refusal(
            f"{name} must be a data set that has a length and can be indexed, and is not empty. "
            "Of a DataLoader, give its `dataset`."
        )


def _require_apart(held_out: dict[str, ImageSet], tests: dict[str, ImageSet]) -> None:
    """A few repeats occur in published sets. Half of a set is the same data given twice."""
    for name, images in tests.items():
        for split, used in held_out.items():
            if np.isin(images.identities, used.identities).mean() >= 0.5:
                raise Refusal(
                    f"{name} has the images of {split}, so its results would be too good."
                )
