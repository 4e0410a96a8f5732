"""Times uqrun beside TorchUncertainty, on a GPU if there is one, and prints a Markdown table.

Needs the `benchmark` extra. MNIST is read from --data-dir, or downloaded into it, unless --quick is given. The other
data is generated.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from statistics import median

from measuring import installed, timed, uqrun, write_digits, write_scenes

Measures = dict[str, float]


@dataclass(frozen=True)
class Work:
    title: str
    job: str
    batch: int
    epochs: int = 0
    counts: tuple[int, int, int] = (0, 0, 0)  # train, val, test
    size: tuple[int, int] = (256, 512)
    files: tuple[int, int] = (256, 512)


FULL = (1024, 2048)
DEC = Work("DEC LeNet on MNIST, batch 512", "dec", 512, 3)
WORKS = {
    False: [
        DEC,
        Work("`small_unet`, 10 images at 256x512, batch 10", "train", 10, 2, (10, 2, 2)),
        Work("MC dropout, 10 draws, 10 images at 256x512", "sample", 10, 0, (1, 2, 10)),
    ],
    True: [
        DEC,
        Work("`small_unet`, 400 images at 256x512, batch 10", "train", 10, 3, (400, 54, 112)),
        Work("The same from 1024x2048 files", "train", 10, 3, (400, 54, 112), files=FULL),
        Work("MC dropout, 10 draws, 112 images at 256x512", "sample", 10, 0, (1, 54, 112)),
        Work("The same at 1024x2048, batch 2", "sample", 2, 0, (1, 4, 112), FULL, FULL),
    ],
}


def ours(work: Work, data: Path, scratch: Path, extra: list[str]) -> Measures:
    """Two commands: the first decodes the data, and the second finds it in the cache."""
    shutil.rmtree(scratch, ignore_errors=True)
    command = [f"data_dir={data}", f"cache_dir={scratch}/cache", f"output_dir={scratch}", "figures=false"]
    command += ["retrain=true", f"trainer.batch_size={work.batch}", f"trainer.eval_batch_size={work.batch}"]
    command += [f"trainer.epochs={work.epochs}", *extra]
    if work.job == "dec":
        command += ["experiment=mnist_dec", "shifts=[]", "dataset.ood=false"]
    else:
        command += ["dataset=muad", "dataset.check_counts=false", "dataset.test_sets=[]"]
        command += [f"dataset.size={list(work.size)}", f"method={'baseline' if work.epochs else 'mc_dropout'}"]
    cold, _ = uqrun(scratch / "run", *command)
    warm, metrics = uqrun(scratch / "run", *command)
    lines = [line for line in (scratch / "run/run.log").read_text().splitlines() if " Epoch " in line]
    ends = [datetime.strptime(line[:23], "%Y-%m-%d %H:%M:%S,%f").timestamp() for line in lines]
    steady = (ends[-1] - ends[0]) / (len(ends) - 1) if ends else metrics["timings"]["test_s"]
    memory = metrics["environment"].get("peak_bytes", 0) / 1e9 or max(cold["memory"], warm["memory"])
    return {"steady": steady, "cold": cold["seconds"], "warm": warm["seconds"], "memory": memory}


def theirs(work: Work, setup: str, data: Path) -> Measures:
    script = Path(__file__).with_name("benchmark_peer.py")
    options = "--size", *work.size, "--batch", work.batch, "--epochs", work.epochs
    measures, output = timed(sys.executable, script, work.job, setup, data, *options)
    reported = json.loads(next(line for line in output.splitlines() if line.startswith('{"steady"')))
    return {"cold": measures["seconds"], "warm": measures["seconds"], "memory": measures["memory"]} | reported


def medians(runs: list[Measures]) -> Measures:
    return {name: median(run[name] for run in runs) for name in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("UQRUN_DATA", "data"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["dec", "train", "sample"])
    parser.add_argument("--quick", action="store_true", help="generated digits, and no 1024x2048 files")
    parser.add_argument("overrides", nargs="*", help="for uqrun's side, such as trainer.compile=on")
    args = parser.parse_args()
    # Asked in a child, since a child's peak memory counts what its parent held.
    _, answer = timed(
        sys.executable, "-c", "import torch; print(torch.cuda.device_count() and torch.cuda.get_device_name())"
    )
    card = answer.splitlines()[-1]
    packages = ", ".join(f"{name} {version(name)}" for name in ("uqrun", "torch", "torch-uncertainty", "lightning"))
    print(f"{len(os.sched_getaffinity(0))} CPU cores, {'no GPU' if card == '0' else card}; {packages}\n")
    print("| Work | Measure | Peer, plain | Peer, tuned | uqrun | Ratio |\n| --- | --- | ---: | ---: | ---: | ---: |")
    for work in (work for work in WORKS[card != "0"] if args.only in (None, work.job)):
        if args.quick and work.files == FULL:
            continue
        with tempfile.TemporaryDirectory() as folder:
            data, scratch = Path(folder, "data"), Path(folder, "scratch")
            if work.job == "dec" and args.quick:
                write_digits(data / "MNIST/raw")
            elif work.job == "dec":
                # The peer downloads all of MNIST again unless it finds it unpacked, so it gets a copy of its own.
                fetch = "dataset=mnist", "dataset.ood=false", "prepare=true", f"data_dir={args.data_dir}"
                timed(installed("uqrun"), *fetch, f"output_dir={scratch}", f"cache_dir={scratch}")
                for file in shutil.copytree(args.data_dir / "MNIST/raw", data / "MNIST/raw").glob("*.gz"):
                    timed("gunzip", "--force", file)
            for split, count in zip(("train", "val", "test"), work.counts):
                parts = (data / "MUAD_small" / split / part for part in ("leftImg8bit", "leftLabel"))
                write_scenes(*parts, count, work.files, classes=12)
            rounds = [
                (theirs(work, "plain", data), theirs(work, "tuned", data), ours(work, data, scratch, args.overrides))
                for _ in range(args.repeats)
            ]
        plain, tuned, own = (medians(list(side)) for side in zip(*rounds))
        titles = {"steady": "an epoch (s)" if work.epochs else "the test (s)", "cold": "command, cold cache (s)"}
        titles |= {"warm": "command, warm cache (s)", "memory": "peak memory (GB)"}
        for name, title in titles.items():
            figures = " | ".join(f"{side[name]:.3g}" for side in (plain, tuned, own))
            ratio = min(plain[name], tuned[name]) / own[name]
            work_title = work.title.replace("MNIST", "generated digits") if args.quick else work.title
            print(f"| {work_title * (name == 'steady')} | {title} | {figures} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
