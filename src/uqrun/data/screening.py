"""The faults that show once a data set is decoded, and what `skip_bad` leaves out of it."""

import logging
from dataclasses import dataclass, field

import numpy as np

from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal, listed

log = logging.getLogger(__name__)

MOST_PROBLEMS_SHOWN = 20
HOW_TO_SKIP = "dataset.skip_bad=true leaves out unreadable files and repeats."


@dataclass
class Screening:
    problems: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    _could_skip: bool = False

    def check_files(self, name: str, images: ImageSet, *, skip_bad: bool) -> None:
        entry = images.entry
        self.problems += entry.problems
        self._add_bad(entry.unreadable, skip_bad=skip_bad)
        if not len(images) and not entry.problems and (skip_bad or not entry.unreadable):
            self.problems.append(f"the {name} split is empty")

    def without_repeats(
        self, images: ImageSet, earlier: dict[int, str], *, skip_bad: bool
    ) -> ImageSet:
        """`earlier` has the names of other splits' images, by their identities."""
        identities = images.identities.tolist()
        is_repeat = np.array([identity in earlier for identity in identities], dtype=bool)
        repeats = [
            f"{images.names[position]}: it is the same image as {earlier[identities[position]]}"
            for position in np.flatnonzero(is_repeat)
        ]
        self._add_bad(repeats, skip_bad=skip_bad)
        return images.subset(~is_repeat) if repeats else images

    def require_no_problems(self) -> None:
        if not self.problems:
            return
        lines = self.problems[:MOST_PROBLEMS_SHOWN]
        if unshown := len(self.problems) - len(lines):
            lines.append(f"and {unshown:,} more")
        message = listed(f"The data set has {len(self.problems):,} problem(s):", lines)
        raise Refusal(f"{message}\n{HOW_TO_SKIP}" if self._could_skip else message)

    def _add_bad(self, faults: list[str], *, skip_bad: bool) -> None:
        if not faults:
            return
        if skip_bad:
            log.warning("Left out %d file(s), such as %s", len(faults), faults[0])
            self.skipped += faults
        else:
            self.problems += faults
            self._could_skip = True
