"""A caller's own map-style data sets, which give the network's inputs, as sets of images."""

import threading
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from uqrun.core.task import IGNORE, OOD, UNCLASSED, Task
from uqrun.data.cache_entry import CacheEntry, LabelCounts, count_labels
from uqrun.data.images import resized_map
from uqrun.data.pictures import checksum
from uqrun.errors import Refusal

KEPT_BYTES = 2**28  # of each set, so that a small one is read only once

Sample = tuple[np.ndarray, np.ndarray]


def read_sample(dataset: Any, index: int, name: str) -> Sample:
    """The input [channels, H, W], and its label or mask. Anything further is passed over."""
    item = dataset[index]
    try:
        x, label, *_ = item
        x = torch.as_tensor(x).detach().cpu().float().numpy()
        label = np.asarray(label.cpu() if torch.is_tensor(label) else label)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Refusal(f"{name}[{index}] must be (input tensor, label or mask): {error}") from error
    if x.ndim != 3:
        raise Refusal(f"{name}[{index}] must have an input [channels, H, W], not {list(x.shape)}.")
    if label.size == 1 or (label.ndim == 3 and len(label) == 1):
        label = label.reshape(label.shape[1:] if label.ndim == 3 else ())
    if label.ndim not in (0, 2):
        raise Refusal(
            f"{name}[{index}] must have a class number or a mask [H, W], "
            f"not labels of shape {list(label.shape)}."
        )
    return x, label


def usually_ignored(classes: int) -> list[int]:
    """torch's losses ignore -100, and most masks mark with 255 what has no label."""
    return [label for label in (-100, 255) if not 0 <= label < classes]


def checked_labels(labels: np.ndarray, classes: int, ignore: Collection[int]) -> np.ndarray:
    """As int16, with IGNORE for those to ignore. It raises a ValueError that names a stray one."""
    if labels.dtype.kind not in "biuf" or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise ValueError("has labels that are not whole numbers")
    labels = np.where(np.isin(labels, list(ignore)), IGNORE, labels.astype(np.int64))
    stray = labels[(labels < UNCLASSED) | (labels >= classes)]
    if len(stray):
        raise ValueError(
            f"has the label {stray[0]}, where there are {classes} classes. "
            f"Give it as ignore=[{stray[0]}], or as {OOD} if it is of an unknown class"
        )
    return labels.astype(np.int16)


class InMemoryEntry(CacheEntry):
    """It reads the data set through once, to count its labels and to know its images."""

    def __init__(self, name: str, dataset: Any, task: Task, ignore: Collection[int]) -> None:
        self.task = task
        self._name = name
        self._dataset = dataset
        self._ignore = ignore
        self._kept: dict[int, Sample] = {}
        self._reading = threading.Lock()  # few data sets may be read from several threads
        identities = []
        hashes = []
        sizes = []
        counts = []
        room = KEPT_BYTES
        for index in range(len(dataset)):
            x, labels = self._sample(index)
            room -= x.nbytes + labels.nbytes
            if room > 0:
                self._kept[index] = (x.copy(), labels)
            identities.append(checksum(x))
            hashes.append(checksum(np.array(identities[-1]), labels))
            sizes.append(labels.shape or (1, 1))
            counts.append(count_labels(labels.reshape(1, -1), task, first_image=index))
        self.names = np.arange(len(dataset)).astype(str)
        self.groups = np.full(len(dataset), "")
        self.identities = np.array(identities)
        self.decoded_hashes = np.array(hashes)
        self.label_sizes = np.array(sizes)
        self.label_counts = LabelCounts(*np.concatenate(counts, axis=1))

    def images(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._sample(index)[0] for index in indices.tolist()])

    def labels(self, indices: np.ndarray) -> np.ndarray:
        labels = [self.own_labels(index) for index in indices.tolist()]
        if self.task.segmentation:
            labels = [resized_map(mask, self.task.size) for mask in labels]
        return np.array(labels)

    def own_labels(self, index: int) -> np.ndarray:
        return self._sample(int(index))[1]

    def _sample(self, index: int) -> Sample:
        if index in self._kept:
            return self._kept[index]
        with self._reading:
            x, labels = read_sample(self._dataset, index, self._name)
        where = f"{self._name}[{index}]"
        expected = [self.task.channels, *self.task.size]
        if list(x.shape) != expected or labels.ndim != len(self.task.shape):
            raise Refusal(
                f"{where} has an input of shape {list(x.shape)} and labels of shape "
                f"{list(labels.shape)}, unlike test[0], whose input is {expected}."
            )
        if self._name == "ood" and not self.task.segmentation:
            return x, np.array(OOD, np.int16)
        try:
            return x, checked_labels(labels, len(self.task.classes), self._ignore)
        except ValueError as error:
            raise Refusal(f"{where} {error}.") from None
