"""What the timing scripts share: running a command under a clock, and generated data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def timed(*command: object) -> tuple[dict[str, float], str]:
    """A command's seconds and peak resident gigabytes, with all that it printed."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{text}")
    return {"seconds": seconds, "memory": usage.ru_maxrss / 1e6}, text


def installed(name: str) -> Path:
    return Path(sys.executable).with_name(name)


def uqrun(folder: Path, *overrides: str) -> tuple[dict[str, float], dict]:
    """The measures of one real `uqrun` command, and its metrics."""
    (folder / "run.log").unlink(missing_ok=True)
    measures, _ = timed(installed("uqrun"), *overrides, f"hydra.run.dir={folder}")
    metrics = folder / "metrics.json"
    return measures, json.loads(metrics.read_text()) if metrics.exists() else {}


def write_scenes(images: Path, masks: Path, count: int, size: tuple[int, int], classes: int) -> None:
    """Blocks of colour with grain, which cost about as much to decode as photographs."""
    random = np.random.RandomState(list(images.as_posix().encode()[-32:]))
    grain = random.randint(0, 12, (*size, 3), np.uint8)
    for folder in images, masks:
        folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        blocks = Image.fromarray(random.randint(0, classes, (8, 16), np.uint8))
        mask = np.asarray(blocks.resize(size[::-1], Image.Resampling.NEAREST))
        colors = (np.arange(classes)[:, None] * [37, 91, 53] % 240).astype(np.uint8)
        Image.fromarray(colors[mask] + grain).save(images / f"{number:06d}.png", compress_level=1)
        Image.fromarray(mask).save(masks / f"{number:06d}.png")
