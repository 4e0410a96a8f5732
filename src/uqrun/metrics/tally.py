"""Everything that is counted over a set's rows, as sums whose size does not depend on the set."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric

from uqrun.metrics.bins import BLOCKS, COARSE, FINE, assign_blocks, score_bins, to_bin
from uqrun.prediction import Prediction, at_label
from uqrun.task import OOD

ECE_BINS = 15
PATCH = 16
CONFUSION_CLASSES = 30  # beyond this a confusion matrix cannot be read

Sums = dict[str, Tensor]


class Tally(Metric):
    """Float64 sums, which are exact for counts. Those named `block.*` have a first axis over blocks of images.

    `scores` names the prediction's scores, `detect` keeps their histograms, and `entropy_threshold` turns PAvPU on.
    Rows are masked by weight, because indexing by a mask would make the host wait for the device.
    """

    full_state_update = False

    def __init__(
        self,
        classes: int,
        images: int,
        scores: list[str],
        detect: bool = False,
        conformal: bool = False,
        entropy_threshold: float | None = None,
        bins: int = ECE_BINS,
    ) -> None:
        super().__init__()
        self.classes, self.bins, self.detect, self.entropy_threshold = classes, bins, detect, entropy_threshold
        self.blocks: Tensor
        self.register_buffer("blocks", assign_blocks(images), persistent=False)
        shapes: dict[str, tuple[int, ...]] = {
            "block.rows": (BLOCKS, 2),  # known, unknown
            "block.labelled": (BLOCKS, classes, 2),  # right, wrong
            "block.predicted": (BLOCKS, classes),
            "block.losses": (BLOCKS, 2),  # NLL, Brier
            "block.reliability": (BLOCKS, bins, 2),
            "block.reliability_confidence": (BLOCKS, bins),
            "ranked": (FINE, 2),  # from the most confident bin to the least
            "ranked_confidence": (FINE,),
            "block.ranked": (BLOCKS, COARSE, 2),
            "block.ranked_confidence": (BLOCKS, COARSE),
        }
        for name in scores:
            shapes[f"block.mean.{name}"] = (BLOCKS, 2)  # known, unknown
            if detect:
                shapes |= {f"score.{name}": (FINE, 2), f"block.score.{name}": (BLOCKS, COARSE, 2)}
        if classes <= CONFUSION_CLASSES:
            shapes["confusion"] = (classes, classes)
        if conformal:
            shapes["block.sets"] = (BLOCKS, 4)  # images, their coverage, set sizes, empty sets
            shapes["block.covered"] = (BLOCKS, classes)
        if entropy_threshold is not None:
            shapes["block.patches"] = (BLOCKS, 2)  # all; accurate and certain, or inaccurate and uncertain
        self.names = list(shapes)
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, prediction: Prediction, labels: Tensor, positions: Tensor) -> None:
        """`positions` are the images' places in their set."""
        blocks = self.blocks[positions]
        block = blocks.view(-1, *[1] * (labels.ndim - 1))
        known, unknown, classes = labels >= 0, labels == OOD, labels.clamp(min=0)
        weight, wrong = known.double(), prediction.labels != labels

        self._add_totals("block.rows", blocks, known, unknown)
        by_class = block * self.classes
        self._count("block.labelled", (by_class + classes) * 2 + wrong, weight)
        self._count("block.predicted", by_class + prediction.labels, weight)
        if "confusion" in self.names:
            self._count("confusion", classes * self.classes + prediction.labels, weight)

        log_p = at_label(prediction.log_probs, labels)
        brier = (2 * prediction.log_probs).exp_().sum(1) - 2 * log_p.exp() + 1
        self._add_totals("block.losses", blocks, -log_p * known, brier * known)

        confidence = prediction.confidence * weight
        width = block * self.bins + (confidence * self.bins).nan_to_num_().long().clamp_(0, self.bins - 1)
        rank = to_bin(prediction.doubt)
        for name, index in ("block.reliability", width), ("ranked", rank), ("block.ranked", _coarse(block, rank)):
            self._count(name, index * 2 + wrong, weight)
            self._count(f"{name}_confidence", index, confidence)

        for name, values in prediction.scores.items():
            self._add_totals(f"block.mean.{name}", blocks, values * known, values * unknown)
        if self.detect:
            counted = weight + unknown
            for name, index in score_bins(prediction).items():
                self._count(f"score.{name}", index * 2 + unknown, counted)
                self._count(f"block.score.{name}", _coarse(block, index) * 2 + unknown, counted)

        if prediction.sets is not None:
            covered, sizes, rows = at_label(prediction.sets, labels) & known, prediction.sets.sum(1), _total(known)
            coverage = _total(covered) / rows.clamp(min=1)
            self._add_totals("block.sets", blocks, rows > 0, coverage, sizes * known, (sizes == 0) & known)
            self._count("block.covered", by_class + classes, covered.double())

        if self.entropy_threshold is not None:
            maps = torch.stack([known, ~wrong, prediction.scores["entropy"] * known], dim=1)
            pixels, right, entropy = F.avg_pool2d(maps, PATCH, ceil_mode=True, divisor_override=1).unbind(1)
            agree = (right > pixels / 2) != (entropy > pixels * self.entropy_threshold)
            self._add_totals("block.patches", blocks, pixels > 0, agree & (pixels > 0))

    def compute(self) -> Sums:
        return {name: getattr(self, name).cpu() for name in self.names}

    def sums(self) -> Sums:
        """The sums over all ranks, of which some may have had no image."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The ``compute`` method")
            return self.compute()

    def _count(self, name: str, index: Tensor, weights: Tensor) -> None:
        getattr(self, name).view(-1).scatter_add_(0, index.flatten(), weights.flatten())

    def _add_totals(self, name: str, blocks: Tensor, *columns: Tensor) -> None:
        getattr(self, name).index_add_(0, blocks, torch.stack([_total(column) for column in columns], dim=1))


def _total(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).sum(1, dtype=torch.float64)


def _coarse(block: Tensor, fine: Tensor) -> Tensor:
    return block * COARSE + fine // (FINE // COARSE)
