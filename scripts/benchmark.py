"""Times uqrun beside TorchUncertainty and pytorch-ood, on any GPU, and prints a Markdown table.

It needs `scripts/setup.sh benchmark`. MNIST is read from --data-dir, or downloaded into it, unless
--quick is given. The other data is generated.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from statistics import median

from measuring import installed, run_uqrun, timed, write_digits, write_scenes

Measures = dict[str, float]  # steady, cold, warm and memory

SMALL = (256, 512)
FULL = (1024, 2048)
STEADY = {
    "dec": "an epoch (s)",
    "train": "an epoch (s)",
    "sample": "the test (s)",
    "distances": "fitting and scoring (s)",
}
PACKAGES = ("uqrun", "torch", "torch-uncertainty", "lightning", "pytorch-ood")


@dataclass(frozen=True, kw_only=True)
class Work:
    title: str
    job: str  # dec, train, sample or distances
    batch: int
    epochs: int = 0
    counts: dict[str, int] = field(default_factory=dict)  # the scenes in each split
    size: tuple[int, int] = SMALL
    file_size: tuple[int, int] = SMALL


DEC = Work(title="DEC LeNet on MNIST, batch 512", job="dec", batch=512, epochs=3)
ON_CPU = [
    DEC,
    Work(
        title="`small_unet`, 10 images at 256x512, batch 10",
        job="train",
        batch=10,
        epochs=2,
        counts={"train": 10, "val": 2, "test": 2},
    ),
    Work(
        title="MC dropout, 10 draws, 10 images at 256x512",
        job="sample",
        batch=10,
        counts={"train": 1, "val": 2, "test": 10},
    ),
    Work(title="`mahalanobis` and `knn` on MNIST, beside pytorch-ood", job="distances", batch=512),
]
ON_GPU = [
    DEC,
    Work(
        title="`small_unet`, 400 images at 256x512, batch 10",
        job="train",
        batch=10,
        epochs=3,
        counts={"train": 400, "val": 54, "test": 112},
    ),
    Work(
        title="The same from 1024x2048 files",
        job="train",
        batch=10,
        epochs=3,
        counts={"train": 400, "val": 54, "test": 112},
        file_size=FULL,
    ),
    Work(
        title="MC dropout, 10 draws, 112 images at 256x512",
        job="sample",
        batch=10,
        counts={"train": 1, "val": 54, "test": 112},
    ),
    Work(
        title="The same at 1024x2048, batch 2",
        job="sample",
        batch=2,
        counts={"train": 1, "val": 4, "test": 112},
        size=FULL,
        file_size=FULL,
    ),
]


def measure_uqrun(work: Work, data: Path, scratch: Path, overrides: list[str]) -> Measures:
    """Two commands: the first decodes the data, and the second finds it in the cache."""
    shutil.rmtree(scratch, ignore_errors=True)
    command = [
        f"data_dir={data}",
        f"cache_dir={scratch}/cache",
        f"output_dir={scratch}",
        "figures=false",
        "retrain=true",
        "scores=[]",  # TorchUncertainty has none that read features
        f"trainer.batch_size={work.batch}",
        f"trainer.eval_batch_size={work.batch}",
        f"trainer.epochs={work.epochs}",
        *overrides,
    ]
    if work.job == "dec":
        command += ["experiment=mnist_dec", "shifts=[]", "dataset.ood=false"]
    elif work.job == "distances":
        command += ["dataset=mnist", "method=baseline", "scores=[mahalanobis,knn]"]
    else:
        method = "baseline" if work.job == "train" else "mc_dropout"
        command += ["dataset=muad", "dataset.check_counts=false", "dataset.test_sets=[]"]
        command += [f"dataset.size={list(work.size)}", f"method={method}"]
    cold, _ = run_uqrun(scratch / "run", *command)
    warm, metrics = run_uqrun(scratch / "run", *command)
    if work.epochs:
        steady = seconds_per_later_epoch(scratch / "run/run.log")
    else:
        steady = metrics["timings"]["evaluate_s" if work.job == "distances" else "test_s"]
    on_card = metrics["environment"].get("peak_bytes", 0) / 1e9
    memory = on_card or max(cold.gigabytes, warm.gigabytes)
    return {"steady": steady, "cold": cold.seconds, "warm": warm.seconds, "memory": memory}


def seconds_per_later_epoch(log: Path) -> float:
    ends = []
    for line in log.read_text().splitlines():
        stamp, is_epoch, _ = line.partition(" Epoch ")
        if is_epoch:
            ends.append(datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S,%f").timestamp())
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def measure_peer(work: Work, setup: str, data: Path) -> Measures:
    """It has no cache, so its cold and warm commands are one."""
    if work.job == "distances":
        script, *arguments = ["benchmark_ood.py", setup, data]
    else:
        script, *arguments = ["benchmark_peer.py", work.job, setup, data]
        arguments += ["--size", *work.size, "--epochs", work.epochs]
    path = Path(__file__).with_name(script)
    timing = timed(sys.executable, path, *arguments, "--batch", work.batch)
    reported = next(line for line in timing.output.splitlines() if line.startswith('{"steady"'))
    measures = {"cold": timing.seconds, "warm": timing.seconds, "memory": timing.gigabytes}
    return measures | json.loads(reported)


def copy_mnist(data_dir: Path, target: Path, scratch: Path) -> None:
    """The peer downloads MNIST again unless it finds it unpacked, so it gets a copy of its own."""
    places = [f"data_dir={data_dir}", f"output_dir={scratch}", f"cache_dir={scratch}"]
    timed(installed("uqrun"), "dataset=fashion_mnist", "prepare=true", *places)  # which has both
    for name in ("MNIST", "FashionMNIST"):
        shutil.copytree(data_dir / name / "raw", target / name / "raw")
    for file in target.rglob("*.gz"):
        timed("gunzip", "--force", file)


def measure(work: Work, args: argparse.Namespace, folder: Path) -> dict[str, Measures]:
    """The medians of the peer's two set-ups and of uqrun."""
    data = folder / "data"
    scratch = folder / "scratch"
    if work.job == "dec" and args.quick:
        write_digits(data / "MNIST/raw")
    elif work.job in ("dec", "distances"):
        copy_mnist(args.data_dir, data, scratch)
    for split, count in work.counts.items():
        images = data / "MUAD_small" / split / "leftImg8bit"
        write_scenes(images, images.with_name("leftLabel"), count, work.file_size, classes=12)

    runs: dict[str, list[Measures]] = {"plain": [], "tuned": [], "uqrun": []}
    for _ in range(args.repeats):
        runs["plain"].append(measure_peer(work, "plain", data))
        runs["tuned"].append(measure_peer(work, "tuned", data))
        runs["uqrun"].append(measure_uqrun(work, data, scratch, args.overrides))
    return {side: medians(repeats) for side, repeats in runs.items()}


def medians(repeats: list[Measures]) -> Measures:
    return {name: median(measures[name] for measures in repeats) for name in repeats[0]}


def print_lines(title: str, work: Work, sides: dict[str, Measures]) -> None:
    descriptions = {
        "steady": STEADY[work.job],
        "cold": "command, cold cache (s)",
        "warm": "command, warm cache (s)",
        "memory": "peak memory (GB)",
    }
    for name, description in descriptions.items():
        values = " | ".join(f"{measures[name]:.3g}" for measures in sides.values())
        ratio = min(sides["plain"][name], sides["tuned"][name]) / sides["uqrun"][name]
        print(f"| {title} | {description} | {values} | {ratio:.1f} |", flush=True)
        title = ""


def card_name() -> str | None:
    """Asked in a child, since a child's peak memory counts what its parent held."""
    code = "import torch; print(torch.cuda.is_available() and torch.cuda.get_device_name())"
    answer = timed(sys.executable, "-c", code).output.splitlines()[-1]
    return None if answer == "False" else answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("UQRUN_DATA", "data"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=list(STEADY))
    parser.add_argument("--quick", action="store_true", help="generated digits, and no large files")
    parser.add_argument("overrides", nargs="*", help="for uqrun's side, such as trainer.compile=on")
    args = parser.parse_args()

    card = card_name()
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"{os.process_cpu_count()} CPU cores, {card or 'no GPU'}; {versions}\n")
    print("| Work | Measure | Peer, plain | Peer, tuned | uqrun | Ratio |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for work in ON_GPU if card else ON_CPU:
        needs_real_or_large_files = work.job == "distances" or work.file_size == FULL
        if args.only not in (None, work.job) or (args.quick and needs_real_or_large_files):
            continue
        title = work.title.replace("MNIST", "generated digits") if args.quick else work.title
        with tempfile.TemporaryDirectory() as folder:
            print_lines(title, work, measure(work, args, Path(folder)))


if __name__ == "__main__":
    main()
