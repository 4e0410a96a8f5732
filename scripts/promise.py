"""How often abstention breaks its promise on a run's real predictions, as a Markdown line.

The run needs `save_predictions=true`. Its test set stands for all images: `val` and `calib` are
drawn from it again and again, and each rule's true risk is that over the whole of it.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from uqrun.calibration.decisions import FromHeldOut
from uqrun.calibration.outcomes import HeldOutSample
from uqrun.evaluation.held_out import SAMPLED_PIXELS

FALSE_ALARMS = 0.05


def read_images(run_dir: Path, pixels: int) -> list[dict[str, torch.Tensor]]:
    """For each image, the outcomes of its label or of some of its labelled pixels."""
    random = np.random.RandomState(0)
    images = []
    for path in sorted((run_dir / "predictions/test").glob("*.npz")):
        shard = dict(np.load(path))
        for probs, labels, scores in zip(shard["probs"], shard["labels"], shard["combined"]):
            probs = probs.reshape(len(probs), -1).astype(np.float64)
            known = np.flatnonzero(np.ravel(labels) >= 0)
            kept = known[random.rand(len(known)) < pixels / np.size(labels)]
            error = np.sort(probs[:, kept], axis=0)[:-1].sum(axis=0)
            outcomes = {
                "error_log_odds": np.log(error),  # any rising function of the error serves
                "wrong": probs[:, kept].argmax(axis=0) != np.ravel(labels)[kept],
                "unknown_score": np.ravel(scores)[kept],
            }
            images.append({name: torch.from_numpy(values) for name, values in outcomes.items()})
    return images


def sample_of(images: list[dict[str, torch.Tensor]]) -> HeldOutSample:
    sizes = torch.tensor([len(image["wrong"]) for image in images])
    numbers = torch.arange(len(images)).repeat_interleave(sizes)
    joined = {name: torch.cat([image[name] for image in images]) for name in images[0]}
    return HeldOutSample(**joined, image=numbers, unit=numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--images", type=int, required=True, help="in val, and in calib")
    parser.add_argument("--risk", type=float, default=0.05)
    parser.add_argument("--draws", type=int, default=2000)
    args = parser.parse_args()
    torch.set_num_threads(1)  # the arrays are small

    images = read_images(args.run_dir, pixels=SAMPLED_PIXELS // args.images)
    whole = sample_of(images)
    wrong_in_order = whole.wrong[whole.error_log_odds.argsort()]
    accepted_counts = torch.arange(1, len(wrong_in_order) + 1)
    best = int((accepted_counts * (wrong_in_order.cumsum(0) <= args.risk * accepted_counts)).max())

    random = np.random.RandomState(0)
    broken = []
    shares = []
    for _ in range(args.draws):
        val, calib = (
            sample_of([images[index] for index in random.randint(len(images), size=args.images)])
            for _ in range(2)
        )
        rule = FromHeldOut(val, calib, is_representative=True).rule(args.risk, FALSE_ALARMS, "")
        accepted = whole.error_log_odds <= rule.largest_log_odds
        accepted &= whole.unknown_score <= rule.unknown_above
        broken.append(bool((whole.wrong & accepted).sum() > args.risk * accepted.sum()))
        shares.append(int(accepted.sum()) / best)
    cells = [
        f"{args.images:,}",
        f"{args.risk:.1%}",
        f"{np.mean(broken):.1%}",
        f"{np.mean(shares):.0%}",
    ]
    print(f"| {args.run_dir.name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
