"""How well a score tells out-of-distribution items from ordinary ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, as_floats
from ..errors import InputError
from .selective import curve

_CAUGHT = 0.95


@dataclass(frozen=True)
class Detection:
    """AUPR is average precision, with ordinary (`in`) or OOD (`out`) items as the positives.

    `fpr95` is the share of ordinary items that are flagged when 95% of the OOD ones are.
    `fpr95_in` is the other convention: the share of OOD items that pass when 95% of the ordinary ones do.
    """

    auroc: float
    aupr_in: float
    aupr_out: float
    fpr95: float
    fpr95_in: float
    best_accuracy: float
    in_items: int
    out_items: int


def ood(in_scores: ArrayLike, out_scores: ArrayLike) -> Detection:
    """A higher score means more out of distribution. Tied scores are flagged together."""
    ordinary, outside = as_floats(in_scores, "in_scores"), as_floats(out_scores, "out_scores")
    if any(scores.ndim != 1 or not len(scores) or np.isnan(scores).any() for scores in (ordinary, outside)):
        raise InputError("in_scores and out_scores must each be a flat array with at least one number, and no NaN.")
    caught, false_alarms = _rates(outside, ordinary)
    passed, missed = _rates(-ordinary, -outside)
    right = caught * len(outside) + (1 - false_alarms) * len(ordinary)
    return Detection(
        auroc=float(np.trapezoid(caught, false_alarms)),
        aupr_in=_average_precision(passed, missed, len(outside) / len(ordinary)),
        aupr_out=_average_precision(caught, false_alarms, len(ordinary) / len(outside)),
        fpr95=float(false_alarms[np.searchsorted(caught, _CAUGHT)]),
        fpr95_in=float(missed[np.searchsorted(passed, _CAUGHT)]),
        best_accuracy=float(right.max()) / (len(ordinary) + len(outside)),
        in_items=len(ordinary),
        out_items=len(outside),
    )


def _rates(positives: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    """The true and the false positive rate at each threshold, from flagging nothing to flagging all."""
    points = curve(np.concatenate([positives, negatives]), np.arange(len(positives) + len(negatives)) < len(positives))
    return np.append(0, points.accepted - points.wrong) / len(positives), np.append(0, points.wrong) / len(negatives)


def _average_precision(true_rate: Floats, false_rate: Floats, negatives_a_positive: float) -> float:
    precision = true_rate[1:] / (true_rate[1:] + negatives_a_positive * false_rate[1:])
    return float(np.diff(true_rate) @ precision)
