"""Small data sets, and ways to run the commands: in this process, or as real ones."""

import gzip
import io
import json
import multiprocessing
import os
import sys
import time
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from uqrun import cache, cli, predict
from uqrun.report import cli as report

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

ROADS = ["dataset.images=24", "dataset.size=[16,32]", "model.width=4", "trainer.epochs=2", "figures=false"]
DIGITS = ["dataset=mnist", "trainer.epochs=2", "trainer.batch_size=32", "figures=false"]
TASKS = {"segmentation": ROADS, "classification": DIGITS}
QUICK = {"mcbn": ["method.mc_batch_size=4"], "swag": ["method.epochs=2", "method.refresh_batches=2"]}
COMMANDS = {"uqrun": cli.main, "uqrun-predict": predict.main, "uqrun-report": report.main, "uqrun-cache": cache.main}


def options(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


def call(command, *arguments):
    with mock.patch.object(sys, "argv", [command, *map(str, arguments)]):
        COMMANDS[command]()


def refused(*arguments, command="uqrun"):
    """Runs a command that must fail without a traceback, and gives its message."""
    with redirect_stderr(io.StringIO()) as errors, pytest.raises(SystemExit) as stop:
        call(command, *arguments)
    assert stop.value.code
    said = errors.getvalue() + (stop.value.code if isinstance(stop.value.code, str) else "")
    assert "Traceback" not in said, said
    return said[said.index("Error: ") :].strip()


def read(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not strict JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def run(folder, *overrides):
    call("uqrun", *overrides, f"hydra.run.dir={folder}")
    return read(Path(folder) / "metrics.json")


def saved(folder, name="test"):
    shards = [dict(np.load(path)) for path in sorted(Path(folder, "predictions", name).glob("*.npz"))]
    return {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}


def _child(function, environment, folder, log):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    import torch

    torch.set_num_threads(1)
    function()


def _uqrun(arguments, prepare):
    if prepare:
        prepare()
    call("uqrun", *arguments)


class Process:
    """A function in a process and a group of its own, forked from one that has torch imported already."""

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["uqrun.run", "uqrun.cli", "torch._dynamo", "pytest"])
    started = 0

    def __init__(self, function, **environment):
        Process.started += 1
        self.log = Path(f"job{Process.started}.log").absolute()
        self.log.touch()
        merged = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
        self.process = self.context.Process(target=_child, args=(function, merged, os.getcwd(), self.log))
        self.process.start()

    def wait(self):
        self.process.join(240)
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"the job hangs:\n{self.output}")
        return self.process.exitcode

    def succeed(self):
        assert self.wait() == 0, self.output
        return self.output

    @property
    def output(self):
        return self.log.read_text()


class Job(Process):
    """`uqrun` as a real process. It calls `prepare` first."""

    def __init__(self, *arguments, prepare=None, **environment):
        super().__init__(partial(_uqrun, arguments, prepare), **environment)

    def wait_for(self, words):
        deadline = time.monotonic() + 120
        while words not in self.output:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.02)


def patterns(count, seed, classes=10, side=28):
    """Noisy grey images in which each class is a bright bar of its own."""
    random = np.random.RandomState(seed)
    labels = np.arange(count) % classes
    images = random.randint(0, 120, (count, side, side)).astype(np.uint8)
    for image, label in zip(images, labels):
        start = 3 + label // 2 * 4
        (image.T if label % 2 else image)[start : start + 3, 4:-4] += np.uint8(random.randint(20, 130))
    return images, labels.astype(np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(root):
    """Stand-ins for MNIST and Fashion-MNIST."""
    for folder, seed in ("MNIST", 0), ("FashionMNIST", 2):
        (root / folder / "raw").mkdir(parents=True)
        for prefix, count in ("train", 400), ("t10k", 100):
            images, labels = patterns(count, seed + (prefix == "train"))
            images = 255 - images if seed else images
            for name, array in (f"{prefix}-images-idx3-ubyte", images), (f"{prefix}-labels-idx1-ubyte", labels):
                (root / folder / "raw" / f"{name}.gz").write_bytes(gzip.compress(idx(array)))


def save(path, image, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **settings)


def scene(seed, classes=3, size=(12, 16)):
    """A grey RGB image whose brightness gives away its mask."""
    random = np.random.RandomState(seed)
    mask = np.kron(random.randint(0, classes, (size[0] // 4, size[1] // 4)), np.ones((4, 4))).astype(np.uint8)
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
