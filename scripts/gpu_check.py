"""Checks uqrun on a real card, and prints Markdown tables for docs/performance.md.

It runs the GPU tests, the headline command and the benchmark on generated data, and needs no
network. It needs `scripts/setup.sh test,benchmark`. What is not done in the time is cut short and
counts as failed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from measuring import installed, write_scenes

ROOT = Path(__file__).parents[1]
MUAD_COUNTS = {"train": 400, "val": 54, "test": 112, "ood": 20}
DESCRIBE_THE_CARD = """
import torch
from uqrun.runtime.cuda import choose_device
from uqrun.errors import Refusal
try:
    name = torch.cuda.get_device_name(choose_device("cuda", 0))
except Refusal as refusal:
    raise SystemExit(refusal)
print(f"{name}, torch {torch.__version__}, CUDA {torch.version.cuda}")
"""


@dataclass
class Outcome:
    passed: bool
    seconds: float
    output: str
    out_of_time: bool = False

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]


def run_until(deadline: float, *command: object) -> Outcome:
    words = [str(word) for word in command]
    print(f"Running {' '.join(words)[:100]}", file=sys.stderr)
    started = time.monotonic()
    with subprocess.Popen(
        words,
        cwd=ROOT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=max(0, deadline - started))
            out_of_time = False
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, KeyboardInterrupt):
                raise
            output = (error.output or b"").decode(errors="replace")
            out_of_time = True
    if process.returncode:
        print(output[-4000:], file=sys.stderr)
    return Outcome(process.returncode == 0, time.monotonic() - started, output, out_of_time)


def gpu_tests(deadline: float) -> tuple[Outcome, str]:
    selection = ["-m", "gpu and not pretend_gpu", "--numprocesses=auto", "--maxprocesses=6"]
    outcome = run_until(deadline, sys.executable, "-m", "pytest", "--quiet", *selection)
    return outcome, outcome.last_line


def headline(deadline: float, overrides: list[str]) -> tuple[Outcome, str]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for split, count in MUAD_COUNTS.items():
            images = root / "MUAD_small" / split / "leftImg8bit"
            classes = 13 if split == "ood" else 12  # the id 12 is unknown
            write_scenes(images, images.with_name("leftLabel"), count, (256, 512), classes)
        places = [f"{name}={root}" for name in ("data_dir", "cache_dir", "output_dir")]
        command = ["method=mc_dropout", "dataset=muad", *places, f"hydra.run.dir={root}/run"]
        outcome = run_until(deadline, installed("uqrun"), *command, *overrides)
        if not outcome.passed:
            return outcome, outcome.last_line
        metrics = json.loads((root / "run/metrics.json").read_text())
    accuracy = metrics["results"]["test"]["accuracy"]
    dropped_a_speed_up = "goes on without" in outcome.output
    outcome.passed = accuracy > 0.9 and not dropped_a_speed_up  # colour gives each class away
    details = [
        metrics["environment"]["precision"],
        f"accuracy {accuracy:.1%}",
        f"training {metrics['timings']['train_s']:.1f} s",
        f"test {metrics['timings']['test_s']:.2f} s",
        f"{metrics['environment'].get('peak_bytes', 0) / 1e9:.1f} GB on the card",
    ]
    if dropped_a_speed_up:
        details.append("a speed-up failed")
    return outcome, ", ".join([*details, *overrides])


def benchmark(deadline: float) -> tuple[Outcome, str]:
    script = ROOT / "scripts/benchmark.py"
    outcome = run_until(deadline, sys.executable, script, "--quick", "--repeats=1")
    return outcome, "one run each, below" if outcome.passed else outcome.last_line


def print_tables(machine: str, checks: dict[str, tuple[Outcome, str]]) -> None:
    print(f"{machine}\n\n| Check | Result | Seconds | Details |\n| --- | --- | ---: | --- |")
    for title, (outcome, details) in checks.items():
        result = "passed" if outcome.passed else "out of time" if outcome.out_of_time else "failed"
        print(f"| {title} | {result} | {outcome.seconds:.0f} | {details.replace('|', '/')} |")
    timings, _ = checks["Benchmark"]
    print("", *(line for line in timings.output.splitlines() if line.startswith("|")), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5, help="default: %(default)s")
    parser.add_argument("--without-card", action="store_true", help="try this script on the CPU")
    parser.add_argument("overrides", nargs="*", help="for the headline command")
    args = parser.parse_args()
    started = time.monotonic()
    seconds = 60 * args.minutes

    machine = "No card: the tests ran on the pretend GPU, and the rest on the CPU."
    if not args.without_card:
        card = run_until(started + seconds, sys.executable, "-c", DESCRIBE_THE_CARD)
        if not card.passed:
            raise SystemExit(1)
        machine = card.last_line
    # Each check may use the time that those before it left over.
    checks = {
        "GPU tests": gpu_tests(started + 0.35 * seconds),
        "`method=mc_dropout dataset=muad`": headline(started + 0.55 * seconds, args.overrides),
        "Benchmark": benchmark(started + seconds),
    }
    print_tables(machine, checks)
    raise SystemExit(not all(outcome.passed for outcome, _ in checks.values()))


if __name__ == "__main__":
    main()
