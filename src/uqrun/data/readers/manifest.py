"""Users' own data, listed in a CSV file with a label or a mask for each image."""

import logging
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from uqrun.data.directories import Directories
from uqrun.data.groups import BY_FOLDER, Grouping
from uqrun.data.layout import SPLIT_OF_NAME, UNSPLIT
from uqrun.data.listing import normalised
from uqrun.data.pairing import Pairing
from uqrun.data.readers.own_classes import ClassReader, Labelled
from uqrun.data.readers.own_masks import MaskReader
from uqrun.data.sources import Item
from uqrun.data.table import Column, Table, read_table
from uqrun.errors import Refusal, suggest

log = logging.getLogger(__name__)

Headers = dict[Column, str]
LIKE_A_GROUP = re.compile(r"patient|subject|site|clip|video", re.IGNORECASE)


@dataclass(kw_only=True)
class Manifest(ClassReader):
    file: Path
    columns: Headers | None

    def is_absent(self, directories: Directories) -> bool:
        return not self.file.expanduser().exists()

    def labelled_images(self) -> tuple[list[Labelled], list[str]]:
        table = read_table(self.file.expanduser(), self.columns)
        if "label" not in table.cells:
            raise Refusal(f"{self.file} lists masks. Set dataset=mask_manifest.")
        images = [
            Labelled(row.name, row.image, normalised(label), row.split, row.group)
            for row, label in zip(_rows(table, self.grouping), table.names("label"))
        ]
        # As folders would have them, so that the order of the lines changes nothing.
        return sorted(images, key=lambda one: (one.class_name, one.name)), []


@dataclass(kw_only=True)
class MaskManifest(MaskReader):
    file: Path
    columns: Headers | None

    def is_absent(self, directories: Directories) -> bool:
        return not self.file.expanduser().exists()

    def pairs(self) -> dict[str, Pairing]:
        table = read_table(self.file.expanduser(), self.columns)
        if "mask" not in table.cells:
            raise Refusal(f"{self.file} has no column of masks. Name it in dataset.columns.")
        rows_with_masks = zip(_rows(table, self.grouping), table.paths("mask"))
        pairs: dict[str, Pairing] = {}
        for row, mask in sorted(rows_with_masks, key=lambda pair: pair[0].name):
            item = Item(row.name, row.image, mask, row.group)
            pairs.setdefault(row.split, Pairing()).items.append(item)
        return pairs


@dataclass(frozen=True)
class _Row:
    name: str
    image: Path
    split: str
    group: str


def _rows(table: Table, grouping: Grouping) -> list[_Row]:
    if "group" not in table.cells and grouping.rule is None:
        for header in filter(LIKE_A_GROUP.search, table.header):
            log.warning("If %s names groups, add: \"dataset.columns={group:'%s'}\"", header, header)
    rows = []
    cells = zip(table.paths("image"), table.names("split"), table.names("group"))
    for line_number, (image, split, group) in zip(table.line_numbers, cells):
        if split and split.lower() not in SPLIT_OF_NAME:
            hint = suggest(split.lower(), SPLIT_OF_NAME)
            raise Refusal(f"{table.file}, line {line_number}: {split} is not a split. {hint}")
        name = normalised(os.path.relpath(image, table.file.parent))
        if grouping.rule == BY_FOLDER:
            group = group or os.path.dirname(name)
        else:
            group = group or grouping.group_of(name, image, image.parent)
        rows.append(_Row(name, image, SPLIT_OF_NAME.get(split.lower(), UNSPLIT), group))
    if not rows:
        raise Refusal(f"{table.file} lists no image.")
    ((name, count),) = Counter(row.name for row in rows).most_common(1)
    if count > 1:
        raise Refusal(f"{table.file} lists {name} {count} times. An image has one label.")
    return rows
