"""Users' own classification data, however it is laid out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from uqrun.core.task import OOD
from uqrun.data.image_set import ImageSet
from uqrun.data.readers.base import Description
from uqrun.data.readers.own import Found, Names, OwnReader, distinct_names
from uqrun.data.sources import Files, Item
from uqrun.errors import Refusal, suggest


@dataclass(frozen=True)
class Labelled:
    """An image with the name of its class, which counts for nothing in the split `ood`."""

    name: str
    image: Path
    class_name: str
    split: str
    group: str


@dataclass(kw_only=True)
class ClassReader(OwnReader):
    classes: Names | None  # None takes all that there are
    ignore: Names

    def labelled_images(self) -> tuple[list[Labelled], list[str]]:
        """With the problems of those that have no class."""
        raise NotImplementedError

    def describe(self) -> Description:
        left_out = self._named("ignore", self.ignore) | self._named("ood_classes", self.ood_classes)
        names = distinct_names("classes", self.classes) if self.classes else sorted(self._present)
        classes = [name for name in names if name not in left_out]
        return Description(classes=classes, segmentation=False)

    def find(self) -> Found:
        labels = {name: label for label, name in enumerate(self.describe().classes)}
        unknown = distinct_names("ood_classes", self.ood_classes)
        ignored = distinct_names("ignore", self.ignore)
        images, problems = self._images_and_problems
        items: dict[str, list[Item]] = {}
        for one in images:
            if one.split == "ood" or one.class_name in unknown:
                items.setdefault("ood", []).append(Item(one.name, one.image, OOD, one.group))
            elif one.class_name in labels:
                item = Item(one.name, one.image, labels[one.class_name], one.group)
                items.setdefault(one.split, []).append(item)
        strays = sorted(self._present - {*labels, *unknown, *ignored})
        problems = problems + [
            f"{name}: it is in none of the classes, dataset.ood_classes and dataset.ignore. "
            f"{suggest(name, labels)}"
            for name in strays
        ]
        splits = {split: Files(found, skip_bad=self.skip_bad) for split, found in items.items()}
        return Found(splits, problems)

    def find_problems(self, sets: dict[str, ImageSet]) -> list[str]:
        train = sets.get("train")
        if train is None:
            return []
        absent = [train.task.classes[label] for label in np.flatnonzero(train.class_counts == 0)]
        return [f"the class {name} has no training image" for name in absent]

    @cached_property
    def _images_and_problems(self) -> tuple[list[Labelled], list[str]]:
        return self.labelled_images()

    @cached_property
    def _present(self) -> set[str]:
        images, _ = self._images_and_problems
        return {one.class_name for one in images if one.split != "ood"}

    def _named(self, setting: str, values: Names) -> set[str]:
        """Where the classes are given, a misspelt name shows as a class that nothing lists."""
        names = set(distinct_names(setting, values))
        listed = set(distinct_names("classes", self.classes or ()))
        misspelt = names - self._present - listed
        if misspelt and (not listed or self._present & listed == listed):
            name = min(misspelt)
            hint = suggest(name, self._present)
            raise Refusal(f"dataset.{setting}: there is no class {name}. {hint}")
        return names
