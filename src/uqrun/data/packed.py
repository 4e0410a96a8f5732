"""Classification data sets that come as arrays, in torchvision's layout: MNIST, Fashion-MNIST and CIFAR-10."""

import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from uqrun.data.cache import Chunk, cached, checksum, folder_for
from uqrun.data.decoding import resized
from uqrun.data.downloads import Places
from uqrun.data.image_set import ImageSet
from uqrun.data.source import Found, Source
from uqrun.errors import Refusal
from uqrun.task import OOD, Task

IDX_CLASSES = {
    "MNIST": list("0123456789"),
    "FashionMNIST": ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"],
}
CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]

# The published checksums of what is downloaded. Those of the IDX files are of their .gz.
IDX_MD5 = {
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
CIFAR_MD5 = "c58f30108f718f92721af3b95e74349a"
SVHN_MD5 = "eb5a983be6a315427106f1b164d9cef3"

Arrays = tuple[np.ndarray, np.ndarray]


def _cache(name: str, files: list[Path], read: Callable[[], Arrays], task: Task, places: Places) -> ImageSet:
    """`read` gives images [n, H, W] or [n, H, W, 3], and their labels."""

    def chunks() -> Iterator[Chunk]:
        images, labels = read()
        for start in range(0, len(images), 4096):
            part = images[start : start + 4096]
            fitted = part.reshape(*part.shape[:3], -1).transpose(0, 3, 1, 2)
            if fitted.shape[1:] != (task.channels, *task.size):
                mode = "RGB" if task.channels == 3 else "L"
                fitted = np.array([resized(Image.fromarray(image).convert(mode), task.size) for image in part])
            names = [f"{name}/{number:05d}" for number in range(start, start + len(part))]
            yield Chunk(names, fitted, labels[start : start + 4096], list(map(checksum, part)))

    folder = folder_for(places.cache_dir, task, files, how=name)
    return ImageSet.whole(cached(folder, task, f"{files[0].absolute().parent} ({name})", chunks))


def _add_ood(found: Found, read: Callable[[], ImageSet]) -> Found:
    try:
        found.sets["ood"] = read()
    except Refusal as error:
        found.missing["ood"] = str(error)
    return found


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, IndexError) as error:
        raise Refusal(f"{path} is damaged ({error}). Delete it and run again.") from error


def _refuse_the_other_sets_images(file: Path, name: str) -> None:
    """The two data sets' files have the same names, and servers have mixed them up."""
    (other,) = IDX_MD5.keys() - {name}
    md5 = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
    if md5 in IDX_MD5[other].values():
        raise Refusal(f"{file} is a file of {other}, not of {name}. Delete its folder and run again.")


@dataclass(kw_only=True)
class Idx(Source):
    """MNIST or Fashion-MNIST, with the other one's test images as the OOD set."""

    folder: Literal["MNIST", "FashionMNIST"]
    url: str
    ood_url: str
    ood: bool = True

    def task(self) -> Task:
        return self.describe(IDX_CLASSES[self.folder], segmentation=False)

    def read(self, task: Task, places: Places) -> Found:
        def split(name: str, folder: str, url: str, prefix: str) -> ImageSet:
            files = [
                places.find(f"{folder}/raw/{file}")
                or places.download(f"{folder}/raw/{file}.gz", f"{url.rstrip('/')}/{file}.gz", IDX_MD5[folder][file])
                for file in (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
            ]

            def arrays() -> Arrays:
                _refuse_the_other_sets_images(files[0], folder)
                images, labels = map(_read_idx, files)
                if len(images) != len(labels) or labels.max() >= len(task.classes):
                    raise Refusal(f"{files[1]} does not hold the labels of {files[0]}. Delete both and run again.")
                return images, np.full(len(labels), OOD) if name == "ood" else labels

            return _cache(name, files, arrays, task, places)

        prefixes = {"train": "train", "test": "t10k"}
        found = Found({name: split(name, self.folder, self.url, prefix) for name, prefix in prefixes.items()})
        (other,) = IDX_CLASSES.keys() - {self.folder}
        return _add_ood(found, lambda: split("ood", other, self.ood_url, "t10k")) if self.ood else found


@dataclass(kw_only=True)
class Cifar10(Source):
    """CIFAR-10, with SVHN's test images as the OOD set."""

    url: str
    ood_url: str
    ood: bool = True

    def task(self) -> Task:
        return self.describe(CIFAR_CLASSES, segmentation=False)

    def read(self, task: Task, places: Places) -> Found:
        folder = places.unpacked(
            "cifar-10-batches-py", lambda: places.download("cifar-10-python.tar.gz", self.url, CIFAR_MD5)
        )

        def split(name: str) -> ImageSet:
            return _cache(name, sorted(folder.glob("*batch*")), lambda: _read_cifar(folder, name), task, places)

        def svhn() -> ImageSet:
            file = places.download("test_32x32.mat", self.ood_url, SVHN_MD5)
            return _cache("ood", [file], lambda: _read_svhn(file), task, places)

        found = Found({name: split(name) for name in ("train", "test")})
        return _add_ood(found, svhn) if self.ood else found


def _read_cifar(folder: Path, split: str) -> Arrays:
    from torchvision.datasets import CIFAR10

    try:  # the batches are pickles, which torchvision opens only if they have the published checksums
        dataset = CIFAR10(folder.parent, train=split == "train")
    except RuntimeError as error:
        raise Refusal(f"{folder} is incomplete or damaged. Delete it and run again.") from error
    return dataset.data, np.array(dataset.targets)


def _read_svhn(file: Path) -> Arrays:
    from scipy.io import loadmat, matlab

    try:
        images = loadmat(file)["X"].transpose(3, 0, 1, 2)
    except (OSError, ValueError, KeyError, zlib.error, matlab.MatReadError) as error:
        raise Refusal(f"{file} is damaged ({error}). Delete it and run again.") from error
    return images, np.full(len(images), OOD)
