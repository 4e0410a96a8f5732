"""What becomes of images that the user put in no split, and of data that has no `train`."""

import logging
from dataclasses import dataclass

from uqrun.data.image_set import ImageSet
from uqrun.data.layout import UNSPLIT
from uqrun.data.memory import SplitMemory
from uqrun.errors import Refusal

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Given:
    """What is known of the images behind weights that take the place of training."""

    memory: SplitMemory | None
    has_only_fingerprints: bool  # those can be checked only against the same drawn splits

    def used(self) -> dict[int, str]:
        return self.memory.used() if self.memory else {}

    def may_have_seen(self, images: ImageSet) -> bool:
        return self.has_only_fingerprints or bool(self.memory and self.memory.recognises(images))


def with_usual_names(sets: dict[str, ImageSet], given: Given | None) -> dict[str, ImageSet]:
    """Unsplit images are `train`, or else `test` if given weights have never seen any of them."""
    sets = dict(sets)
    if UNSPLIT in sets:
        images = sets.pop(UNSPLIT)
        if given and not given.may_have_seen(images):
            log.info("The images are in no split, so all are scored")
            return {"test": images} | sets
        return {"train": images} | sets
    if "train" in sets:
        return sets
    if not given:
        raise Refusal(
            f"The data has the splits {', '.join(sets) or 'none'}, but no train. "
            "Add that, or give weights to score."
        )
    if "test" not in sets and "val" not in sets:
        raise Refusal("The data has no image of a known class.")
    return sets if "test" in sets else {"test": sets.pop("val")} | sets
