"""Metrics, one family to a file. A new one is a subclass of `Accumulator`, listed in `FAMILIES`."""

from uqrun.metrics.accuracy import Accuracy
from uqrun.metrics.base import Accumulator
from uqrun.metrics.boundaries import Boundaries
from uqrun.metrics.class_probabilities import ClassCalibration, ClassRanking
from uqrun.metrics.conformal_sets import ConformalSets
from uqrun.metrics.decisions import Decided
from uqrun.metrics.detection import Detection
from uqrun.metrics.detection_by_image import DetectionByImage
from uqrun.metrics.likelihood import Likelihood
from uqrun.metrics.pavpu import Pavpu
from uqrun.metrics.ranking import Ranking
from uqrun.metrics.reliability import Reliability
from uqrun.metrics.score_means import ScoreMeans

FAMILIES: list[type[Accumulator]] = [
    Accuracy,
    Likelihood,
    Reliability,
    ClassCalibration,
    ClassRanking,
    Boundaries,
    Ranking,
    Decided,
    Pavpu,
    ScoreMeans,
    ConformalSets,
    Detection,
    DetectionByImage,
]
