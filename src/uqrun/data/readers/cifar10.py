"""CIFAR-10 (Krizhevsky, 2009), with SVHN (Netzer et al., 2011) as its OOD set."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
lazy from scipy.io import loadmat, matlab
lazy from torchvision import datasets

from uqrun.core.task import OOD
from uqrun.data.directories import Directories
from uqrun.data.readers.base import Description, Listing, Reader
from uqrun.data.readers.published import with_numbered_names
from uqrun.data.sources import Arrays, ImageArrays
from uqrun.errors import damaged

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
CIFAR_MD5 = "c58f30108f718f92721af3b95e74349a"
SVHN_MD5 = "eb5a983be6a315427106f1b164d9cef3"


@dataclass(kw_only=True)
class Cifar10(Reader):
    url: str
    ood: bool
    ood_url: str

    name = "CIFAR10"  # in torchvision
    archive = "cifar-10-python.tar.gz"
    folder = "cifar-10-batches-py"

    @property
    def checksum(self) -> str:
        return CIFAR_MD5

    def describe(self) -> Description:
        return Description(classes=CLASSES, segmentation=False)

    def list_splits(self, directories: Directories) -> Listing:
        def archive() -> Path:
            return directories.download(self.archive, self.url, self.checksum)

        def svhn() -> Arrays:
            file = directories.download("test_32x32.mat", self.ood_url, SVHN_MD5)
            return Arrays(str(file.absolute()), partial(_read_svhn, file), files=[file])

        folder = directories.unpacked(self.folder, archive)
        listing = Listing()
        for split in ("train", "test"):
            listing.sources[split] = Arrays(
                origin=f"{folder.absolute()} ({split})",
                read=partial(_read_cifar, self.name, folder, split),
                files=sorted(folder.iterdir()),
            )
        if self.ood:
            listing.add_optional("ood", svhn)
        return listing


def _read_cifar(name: str, folder: Path, split: str) -> Iterator[ImageArrays]:
    try:  # the batches are pickles, which torchvision opens only with the published checksums
        dataset = getattr(datasets, name)(folder.parent, train=split == "train")
    except RuntimeError as error:
        raise damaged(folder, "a file is missing or has changed") from error
    return with_numbered_names(split, dataset.data, np.array(dataset.targets))


def _read_svhn(file: Path) -> Iterator[ImageArrays]:
    try:
        images = np.moveaxis(loadmat(file)["X"], -1, 0)
    except (OSError, ValueError, KeyError, zlib.error, matlab.MatReadError) as error:
        raise damaged(file, error) from error
    return with_numbered_names("ood", images, np.full(len(images), OOD))
