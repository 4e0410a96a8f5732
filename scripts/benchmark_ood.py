"""pytorch-ood's side of benchmark.py: two distances on MNIST, whose seconds it prints as JSON."""

import argparse
import json
import multiprocessing
import time
from collections.abc import Iterable
from pathlib import Path

import torch
from pytorch_ood.detector import KNN, Mahalanobis
from pytorch_ood.metrics import OODMetrics
from pytorch_ood.utils import extract_features
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

FITTED_ON = 20_000  # as many training images as uqrun takes
MEAN = 0.1307
STD = 0.3081


def batches(images: datasets.MNIST, count: int, args: argparse.Namespace) -> Iterable:
    if args.setup == "plain":
        images.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        )
        return DataLoader(Subset(images, range(count)), args.batch, num_workers=2)
    inputs = (images.data[:count, None] / 255 - MEAN) / STD
    return list(zip(inputs.split(args.batch), images.targets[:count].split(args.batch)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", choices=["plain", "tuned"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--batch", type=int, required=True)
    args = parser.parse_args()
    multiprocessing.set_start_method("fork")  # its workers start fastest so

    train = datasets.MNIST(args.data, train=True)
    tests = {0: datasets.MNIST(args.data, train=False)}
    tests[-1] = datasets.FashionMNIST(args.data, train=False)  # pytorch-ood's label for unknown
    encoder = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
    )
    if args.setup == "tuned":
        encoder.to(memory_format=torch.channels_last)

    started = time.perf_counter()
    fitted_on = extract_features(batches(train, FITTED_ON, args), encoder, "cpu")
    features = {
        label: extract_features(batches(images, len(images), args), encoder, "cpu")[0]
        for label, images in tests.items()
    }
    for detector in (Mahalanobis(encoder), KNN(encoder, k=3)):
        detector.fit_features(*fitted_on)
        metrics = OODMetrics()
        for label, vectors in features.items():
            metrics.update(detector.predict_features(vectors), torch.full((len(vectors),), label))
        print(metrics.compute())
    print(json.dumps({"steady": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
