"""The `uqrun-predict` command."""

import argparse
import logging
from pathlib import Path

from tqdm import tqdm

from uqrun.cli.plain_errors import without_tracebacks
from uqrun.cli.startup import importing_torch
from uqrun.errors import Refusal
from uqrun.runtime import signals
from uqrun.storage.files import locked


def main() -> None:
    parser = argparse.ArgumentParser(
        "uqrun-predict", description="Apply a finished run's method to new images."
    )
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR")
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="image files, or folders of them"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--risk",
        type=float,
        help="the error rate allowed among the accepted images or pixels (default: the run's)",
    )
    parser.add_argument(
        "--false-alarms",
        type=float,
        help="the share of ordinary ones that may be flagged as unknown (default: the run's)",
    )
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument(
        "--no-pictures", action="store_true", help="for segmentation, write only labels and arrays"
    )
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="let the run's folder name code outside uqrun, such as a model of your own",
    )
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("uqrun").setLevel(logging.INFO)
    with without_tracebacks():
        _predict(args)


def _predict(args: argparse.Namespace) -> None:
    with importing_torch():
        from uqrun.cli.prediction_writer import PredictionWriter
        from uqrun.data.new_images import list_images
        from uqrun.predict import load

    for path in args.inputs:
        if args.out.resolve().is_relative_to(path.resolve()):
            raise Refusal(
                f"--out lies within the input {path}, where its pictures would be read as images. "
                "Move it."
            )
    names = list_images(args.inputs)
    saved_run = load(args.run_dir, args.device, trust_code=args.trust_code)
    shown = None if args.no_pictures else saved_run.shown_scores
    writer = PredictionWriter(args.out, saved_run.task, names, shown_scores=shown)
    predictions = saved_run.predict(list(names), args.risk, args.false_alarms)
    print(saved_run.rule(args.risk, args.false_alarms).in_words(len(saved_run.task.classes)))
    with locked(args.out / ".lock", f"writing to {args.out}"), signals.handled():
        try:
            for predicted in tqdm(predictions, total=len(names), unit="image", disable=None):
                with signals.deferred():
                    writer.add(predicted)
        finally:  # what was predicted is kept, whatever cut the work short
            writer.finish()
