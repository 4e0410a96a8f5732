"""From a data set's settings to its splits and its test sets, with all their checks."""

import logging
from dataclasses import replace

import numpy as np

from uqrun.core.task import Task
from uqrun.data.dataset import Data, Dataset
from uqrun.data.decoding import decode, list_splits
from uqrun.data.image_set import ImageSet
from uqrun.data.memory import USED, SplitMemory, keep_splits
from uqrun.data.readers.base import Listing
from uqrun.data.readers.named_test import speaking_of
from uqrun.data.screening import Screening
from uqrun.data.splits import Splits, require_groups_apart
from uqrun.data.unsplit import Given, with_usual_names
from uqrun.errors import Refusal

log = logging.getLogger(__name__)

MOST_USED_FIRST = ("train", "val", "test")


def load(
    dataset: Dataset, task: Task, given: Given | None = None, earlier: SplitMemory | None = None
) -> Data:
    """`given` stands for weights that take the place of training, `earlier` for its start."""
    memory = given.memory if given else earlier
    if task.note:
        log.info(task.note)
    screening = Screening()
    if given and dataset.has_only_named_tests:
        listing = Listing()
        named = _named_tests(dataset, task, given.used(), screening)
        name, first = next(iter(named.items()))
        log.warning("The data set itself is not here, so %s also stands in for test", name)
        splits = dataset.splitting.split({"test": first})
    else:
        listing = list_splits(dataset.reader, task, dataset.directories)
        if taken := dataset.named_tests.keys() & {*listing.sources, *listing.missing}:
            raise Refusal(f"tests.{min(taken)}: the data set has a split of that name. Rename it.")
        splits = _own_splits(dataset, task, listing, given, memory, screening)
        used = SplitMemory.of(splits).used() | (memory.used() if memory else {})
        named = _named_tests(dataset, task, used, screening)
    splits.tests.update(named)

    sizes = [f"{name} {len(images):,}" for name, images in splits.by_name().items()]
    log.info("Images: %s", ", ".join(sizes))
    for name, cause in listing.missing.items():
        log.warning("The test set %s is missing. %s", name, cause)
    return Data(
        **vars(splits),
        task=task,
        augmentation=dataset.augmentation,
        splitting=dataset.splitting,
        missing=listing.missing,
        skipped=screening.skipped,
        held_out_is_representative=not listing.val_is_one_scene,
        notes=_notes_on_shared_groups(splits, memory),
    )


def _own_splits(
    dataset: Dataset,
    task: Task,
    listing: Listing,
    given: Given | None,
    memory: SplitMemory | None,
    screening: Screening,
) -> Splits:
    sets = with_usual_names(decode(listing, task, dataset.directories), given)
    screening.problems += listing.problems
    screened = _screened(sets, listing, screening)
    screening.problems += dataset.reader.find_problems(sets)
    screening.require_no_problems()

    splits = dataset.splitting.split(screened)
    if memory:
        splits = keep_splits(splits, memory, trains_on=not given)
        if not len(splits.tests["test"]):
            raise Refusal("The weights were trained or fitted on all these images. Give others.")
    require_groups_apart(splits)
    for name in ("test",) if given else ("train", "val", "calib", "test"):
        _check_classes(name, splits.by_name()[name])
    return splits


def _screened(
    sets: dict[str, ImageSet], listing: Listing, screening: Screening
) -> dict[str, ImageSet]:
    """A repeat is left out of the split that is used the least."""
    skip_bad = any(source.skip_bad for source in listing.sources.values())
    screened = dict(sets)
    earlier: dict[int, str] = {}
    for name in dict.fromkeys(name for name in (*MOST_USED_FIRST, *sets) if name in sets):
        images = sets[name]
        screening.check_files(name, images, skip_bad=skip_bad)
        if listing.is_users_own:
            screened[name] = screening.without_repeats(images, earlier, skip_bad=skip_bad)
            earlier = dict(zip(images.identities.tolist(), images.names.tolist())) | earlier
    return screened


def _named_tests(
    dataset: Dataset, task: Task, used: dict[int, str], screening: Screening
) -> dict[str, ImageSet]:
    """They may share images with other test sets, but not with what was `used`."""
    sets = {}
    for name, test in dataset.named_tests.items():
        with speaking_of(name):
            files, problems = test.files(task, dataset.reader.mask_ids())
            listing = Listing({name: files}, is_users_own=True)
            whole = decode(listing, replace(task, score_at=test.score_at), dataset.directories)[
                name
            ]
            screening.problems += problems
            screening.check_files(name, whole, skip_bad=test.skip_bad)
            sets[name] = screening.without_repeats(whole, used, skip_bad=test.skip_bad)
            if task.segmentation:
                screening.problems += test.reader(task).find_problems({name: whole})
            screening.require_no_problems()
            if not len(sets[name]):
                raise Refusal(f"dataset.root: every image of {name} was trained or fitted on.")
    return sets


def _notes_on_shared_groups(splits: Splits, earlier: SplitMemory | None) -> dict[str, list[str]]:
    """Other data is not refused for this, since two sites may each have a patient 1."""
    memories = [SplitMemory.of(splits), *([earlier] if earlier else [])]
    used = {
        group for memory in memories for split in USED for group in memory.groups[split].tolist()
    }
    notes = {}
    for name, images in splits.tests.items():
        shared = sorted(used.intersection(images.groups.tolist()) - {""})
        if shared:
            notes[name] = [
                f"{len(shared)} of its groups, such as {shared[0]}, have the names of groups that "
                "were trained or fitted on, so its results may be too good"
            ]
    return notes


def _check_classes(split: str, images: ImageSet) -> None:
    if not images.class_counts.any():
        raise Refusal(
            f"The {split} split has {len(images)} images, and no label of a known class. "
            "Add more labelled images."
        )
    absent = [images.task.classes[label] for label in np.flatnonzero(images.class_counts == 0)]
    if absent:
        log.info("%d class(es) do not occur in %s: %s", len(absent), split, ", ".join(absent[:10]))
