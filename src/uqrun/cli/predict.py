"""The `uqrun-predict` command."""

import argparse
import logging
from pathlib import Path

from tqdm import tqdm

from uqrun.cli.plain_errors import without_tracebacks
from uqrun.cli.startup import importing_torch
from uqrun.errors import Refusal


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
        default=0.05,
        help="the error rate allowed among the accepted images or pixels (%(default)s)",
    )
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument(
        "--no-pictures", action="store_true", help="for segmentation, write only labels and arrays"
    )
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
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
    saved_run = load(args.run_dir, args.device)
    writer = PredictionWriter(args.out, saved_run.task, names, pictures=not args.no_pictures)
    predictions = saved_run.predict(list(names), args.risk)
    try:
        for predicted in tqdm(predictions, total=len(names), unit="image", disable=None):
            writer.add(predicted)
    finally:  # what was predicted is kept, even if some files could not be read
        writer.finish()
