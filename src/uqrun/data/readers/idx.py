"""MNIST and Fashion-MNIST, in torchvision's layout. Each is the other's OOD set."""

import gzip
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from uqrun.core.task import OOD
from uqrun.data.directories import Directories
from uqrun.data.readers.base import Description, Listing, Reader
from uqrun.data.readers.published import with_numbered_names
from uqrun.data.sources import Arrays, ImageArrays
from uqrun.errors import Refusal, damaged

CLASSES = {
    "MNIST": list("0123456789"),
    "FashionMNIST": [
        "top",
        "trouser",
        "pullover",
        "dress",
        "coat",
        "sandal",
        "shirt",
        "sneaker",
        "bag",
        "ankle boot",
    ],
}
THE_OTHER = {"MNIST": "FashionMNIST", "FashionMNIST": "MNIST"}
# The published checksums of the .gz files.
MD5 = {
    "MNIST": {
        "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
    },
    "FashionMNIST": {
        "train-images-idx3-ubyte": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte": "bb300cfdad3c16e7a12a480ee83cd310",
    },
}


@dataclass(kw_only=True)
class Idx(Reader):
    folder: Literal["MNIST", "FashionMNIST"]
    url: str
    ood: bool
    ood_url: str

    def describe(self) -> Description:
        return Description(classes=CLASSES[self.folder], segmentation=False)

    def list_splits(self, directories: Directories) -> Listing:
        listing = Listing()
        for split in ("train", "test"):
            listing.sources[split] = _source(split, self.folder, self.url, directories)
        if self.ood:
            other = THE_OTHER[self.folder]
            listing.add_optional("ood", lambda: _source("ood", other, self.ood_url, directories))
        return listing


def _source(split: str, folder: str, url: str, directories: Directories) -> Arrays:
    def find_or_download(file: str) -> Path:
        name = f"{folder}/raw/{file}"
        if unzipped := directories.find(name):
            return unzipped
        return directories.download(f"{name}.gz", f"{url.rstrip('/')}/{file}.gz", MD5[folder][file])

    prefix = "train" if split == "train" else "t10k"
    image_file = find_or_download(f"{prefix}-images-idx3-ubyte")
    label_file = find_or_download(f"{prefix}-labels-idx1-ubyte")

    def read() -> Iterator[ImageArrays]:
        _refuse_the_other_sets_images(image_file, folder)
        images = read_idx(image_file)
        labels = read_idx(label_file)
        if len(images) != len(labels) or labels.max() >= len(CLASSES[folder]):
            raise Refusal(
                f"{label_file} does not hold the labels of {image_file}. Delete both and run again."
            )
        if split == "ood":
            labels = np.full(len(labels), OOD)
        return with_numbered_names(split, images, labels)

    origin = f"{image_file.absolute().parent} ({split})"
    return Arrays(origin, read, files=[image_file, label_file])


def read_idx(path: Path) -> np.ndarray:
    """The header has the number of axes in its fourth byte, and then each one's length in four."""
    content = path.read_bytes()
    try:
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        axes = content[3]
        shape = np.frombuffer(content, ">u4", count=axes, offset=4).tolist()
        return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, IndexError) as error:
        raise damaged(path, error) from error


def _refuse_the_other_sets_images(file: Path, folder: str) -> None:
    """The two data sets' files have the same names, and servers have mixed them up."""
    other = THE_OTHER[folder]
    md5 = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
    if md5 in MD5[other].values():
        raise Refusal(
            f"{file} is a file of {other}, not of {folder}. Delete its folder and run again."
        )
