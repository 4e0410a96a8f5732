"""Small generated data sets."""

import gzip

import numpy as np
import torch
from PIL import Image


def patterns(count, seed, classes=10, side=28):
    """Noisy grey images in which each class is a bright bar of its own."""
    random = np.random.RandomState(seed)
    labels = np.arange(count) % classes
    images = random.randint(0, 120, (count, side, side)).astype(np.uint8)
    for image, label in zip(images, labels):
        start = 3 + label // 2 * 4
        (image.T if label % 2 else image)[start : start + 3, 4:-4] += np.uint8(
            random.randint(20, 130)
        )
    return images, labels.astype(np.uint8)


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(root):
    """Stand-ins for MNIST and Fashion-MNIST."""
    for folder, seed in ("MNIST", 0), ("FashionMNIST", 2):
        (root / folder / "raw").mkdir(parents=True)
        for prefix, count in ("train", 400), ("t10k", 100):
            images, labels = patterns(count, seed + (prefix == "train"))
            images = 255 - images if seed else images
            for name, array in (
                (f"{prefix}-images-idx3-ubyte", images),
                (f"{prefix}-labels-idx1-ubyte", labels),
            ):
                (root / folder / "raw" / f"{name}.gz").write_bytes(gzip.compress(idx_bytes(array)))


def save(path, image, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **settings)


def scene(seed, classes=3, size=(12, 16)):
    """A grey RGB image whose brightness gives away its mask."""
    random = np.random.RandomState(seed)
    mask = np.kron(
        random.randint(0, classes, (size[0] // 4, size[1] // 4)), np.ones((4, 4))
    ).astype(np.uint8)
    grey = (mask * (200 // classes) + random.randint(0, 50, size)).astype(np.uint8)
    return np.stack([grey] * 3, axis=-1), mask


def write_mask_folder(root, counts=(("train", 12), ("test", 4)), classes=3):
    for offset, (split, count) in enumerate(counts):
        for number in range(count):
            image, mask = scene(1000 * offset + number, classes)
            save(root / split / "images" / f"{number:02d}.png", image)
            save(root / split / "masks" / f"{number:02d}.png", mask)
    return root


def write_muad(root, counts=(("train", 4), ("val", 4), ("test", 4), ("ood", 4)), size=(12, 16)):
    """A stand-in in MUAD's layout. The ids 0 to 11 are classes, and in `ood` 12 is unknown."""
    for offset, (split, count) in enumerate(counts):
        for number in range(count):
            image, mask = scene(1000 * offset + number, 13 if "ood" in split else 12, size)
            save(root / split / f"leftImg8bit/{number:06d}_leftImg8bit.png", image)
            save(root / split / f"leftLabel/{number:06d}_leftLabel.png", mask)
    return root


def write_image_folder(root, names=("cat", "dog", "owl"), counts=(("train", 36), ("test", 12))):
    for seed, (split, count) in enumerate(counts):
        for number, (image, label) in enumerate(zip(*patterns(count, seed, len(names)))):
            save(root / split / names[label] / f"{number:02d}.png", image)
    return root


def calibrated_case(shape, seed=0, sharpness=1.0):
    """Labels that follow the probabilities at sharpness 1. Some images are much harder."""
    torch.manual_seed(seed)
    logits = torch.randn(*shape, 5) * 4 * torch.rand(shape[0], *[1] * len(shape))
    labels = torch.distributions.Categorical(logits=logits).sample()
    return (sharpness * logits).movedim(-1, 1).log_softmax(1), labels


def with_palette(ids, colors):
    (image := Image.fromarray(ids)).putpalette(np.uint8(colors).tobytes())
    return image
