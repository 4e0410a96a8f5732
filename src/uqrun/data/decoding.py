"""From a reader to sets in the cache: downloading and decoding whatever is not yet."""

import logging
import os

from uqrun.core.task import Task
from uqrun.data import cache
from uqrun.data.cache_entry import bytes_per_image
from uqrun.data.directories import Directories
from uqrun.data.image_set import ImageSet
from uqrun.data.readers.base import Listing, Reader
from uqrun.errors import Refusal, listed
from uqrun.storage import disk
from uqrun.storage.files import locked

log = logging.getLogger(__name__)


def list_splits(reader: Reader, task: Task, directories: Directories) -> Listing:
    if not reader.pending_download(directories):
        return reader.list_splits(directories)
    # One job at a time, or a second would ask for the room that the first is already filling.
    with locked(directories.cache_dir / "download.lock", "downloading a large data set"):
        if download := reader.pending_download(directories):
            decoded_bytes = download.images * bytes_per_image(task)
            _require_room(
                disk.Need("data_dir", download.folder, download.bytes),
                disk.Need("cache_dir", directories.cache_dir, decoded_bytes),
            )
        return reader.list_splits(directories)


def decode(listing: Listing, task: Task, directories: Directories) -> dict[str, ImageSet]:
    origins = [source.origin for source in listing.sources.values() if source.count]
    if listing.is_users_own and origins:
        log.info("Reading the images in %s", os.path.commonpath(origins))
    splits = {
        name: cache.CachedSplit(name, source, task, directories.cache_dir)
        for name, source in listing.sources.items()
    }
    cache.require_room(splits.values(), directories.cache_dir)
    sets = {}
    for name, split in splits.items():
        with listing.forgiving_if_optional(name):
            entry = split.load()
            faults = entry.unreadable + entry.problems
            if faults and name in listing.optional:
                raise Refusal(listed("It has files that cannot be read:", faults))
            sets[name] = ImageSet.whole(entry)
    return sets


def _require_room(*needs: disk.Need) -> None:
    for need in needs:
        log.info("It will take about %s more in %s", disk.format_size(need.bytes), need.folder)
    disk.require_room("The data set", needs)
