"""What the timing scripts share: running a command under a clock, and generated data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float  # the most that was resident
    output: str


def timed(*command: object) -> Timing:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(words, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if status:
        raise SystemExit(f"{' '.join(words)} failed:\n{text}")
    return Timing(seconds, gigabytes=usage.ru_maxrss / 1e6, output=text)


def installed(name: str) -> Path:
    return Path(sys.executable).with_name(name)


def run_uqrun(folder: Path, *overrides: str) -> tuple[Timing, dict]:
    """The timing of one real `uqrun` command, and its metrics."""
    (folder / "run.log").unlink(missing_ok=True)
    timing = timed(installed("uqrun"), *overrides, f"hydra.run.dir={folder}")
    metrics = folder / "metrics.json"
    return timing, json.loads(metrics.read_text()) if metrics.exists() else {}


def write_scenes(
    images: Path, masks: Path, count: int, size: tuple[int, int], classes: int
) -> None:
    """Blocks of colour with grain, which cost about as much to decode as photographs."""
    random = np.random.RandomState(list(images.as_posix().encode()[-32:]))
    grain = random.randint(0, 12, (*size, 3), np.uint8)
    for folder in (images, masks):
        folder.mkdir(parents=True, exist_ok=True)
    colors = (np.arange(classes)[:, None] * [37, 91, 53] % 240).astype(np.uint8)
    layouts = [random.randint(0, classes, (8, 16), np.uint8) for _ in range(count)]

    def write(number: int) -> None:
        blocks = Image.fromarray(layouts[number])
        mask = np.asarray(blocks.resize(size[::-1], Image.Resampling.NEAREST))
        Image.fromarray(colors[mask] + grain).save(images / f"{number:06d}.png", compress_level=1)
        Image.fromarray(mask).save(masks / f"{number:06d}.png")

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(count)))


def write_digits(folder: Path) -> None:
    """MNIST's files at MNIST's size. Each class is a pattern of its own, under noise."""
    random = np.random.RandomState(0)
    patterns = random.randint(0, 128, (10, 7, 7), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    folder.mkdir(parents=True)
    for prefix, count in (("train", 60_000), ("t10k", 10_000)):
        labels = random.randint(0, 10, count, np.uint8)
        images = patterns[labels] + random.randint(0, 128, (count, 28, 28), np.uint8)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
