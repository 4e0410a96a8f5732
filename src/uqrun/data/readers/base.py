"""The seam between a layout of files and the rest of uqrun."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from uqrun.core.task import Color
from uqrun.data.directories import Directories
from uqrun.data.image_set import ImageSet
from uqrun.data.masks import MaskIds
from uqrun.data.sources import Source
from uqrun.errors import Refusal


@dataclass(frozen=True, kw_only=True)
class Description:
    classes: Sequence[str]  # the known ones, in the order of their labels
    segmentation: bool
    colors: Sequence[Color] = ()  # for pictures
    note: str = ""  # what users must be told, such as a licence


@dataclass
class Listing:
    """A data set's own splits, by name. Any may be absent."""

    sources: dict[str, Source] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # they are all reported at once
    is_users_own: bool = False  # then it is searched for repeats
    val_is_one_scene: bool = False  # then no guarantee that rests on it holds
    optional: set[str] = field(default_factory=set)
    missing: dict[str, str] = field(default_factory=dict)  # optional sets that failed, and why

    def add_optional(self, name: str, find: Callable[[], Source]) -> None:
        """A test set that does not cost the run if it cannot be fetched or read."""
        self.optional.add(name)
        with self.forgiving_if_optional(name):
            self.sources[name] = find()

    @contextmanager
    def forgiving_if_optional(self, name: str) -> Iterator[None]:
        try:
            yield
        except Refusal as error:
            if name not in self.optional:
                raise
            self.missing[name] = str(error)


@dataclass(frozen=True)
class Download:
    folder: Path
    bytes: int  # zipped and unpacked together
    images: int


class Reader:
    """Says which images there are, and with which labels. It neither decodes nor splits them.

    A subclass is a dataclass, whose fields are its `dataset.*` settings, and gives the first two
    methods.
    """

    def describe(self) -> Description:
        """It must download nothing."""
        raise NotImplementedError

    def list_splits(self, directories: Directories) -> Listing:
        """It downloads what is missing."""
        raise NotImplementedError

    def mask_ids(self) -> MaskIds | None:
        """What the ids in its mask files mean. Named test sets have the same by default."""
        return None

    def is_absent(self, directories: Directories) -> bool:
        """Whether its files are not here, and cannot be downloaded."""
        return False

    def sample_files(self) -> list[Path]:
        """Some training images, if they may be deeper than 8 bits or have other bands than RGB."""
        return []

    def default_size(self) -> tuple[int, int]:
        raise Refusal("dataset.size must be set. Add 'dataset.size=[HEIGHT,WIDTH]'.")

    def pending_download(self, directories: Directories) -> Download | None:
        """What is still to be fetched of a set so large that the room must be checked first."""
        return None

    def find_problems(self, sets: dict[str, ImageSet]) -> list[str]:
        """The faults that show only once the files are decoded."""
        return []
