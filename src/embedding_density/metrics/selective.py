"""How well a confidence ranks right predictions above wrong ones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, as_floats
from ..errors import InputError

LOWEST_COVERAGE = 0.1


class Curve(NamedTuple):
    """One point for each distinct confidence, most confident first. Tied items enter together."""

    thresholds: Floats
    accepted: Ints
    wrong: Ints

    @property
    def coverage(self) -> Floats:
        return self.accepted / self.accepted[-1]

    @property
    def error(self) -> Floats:
        return self.wrong / self.accepted


def curve(confidence: ArrayLike, correct: ArrayLike) -> Curve:
    """The exact counts of accepted and wrong items under the rule `confidence >= threshold`."""
    scores, right = as_floats(confidence, "confidence"), as_floats(correct, "correct")
    if scores.ndim != 1 or scores.shape != right.shape or not len(scores):
        raise InputError(
            "confidence and correct must be flat arrays of one length, with at least one item, "
            f"but their shapes are {scores.shape} and {right.shape}."
        )
    if np.isnan(scores).any():
        raise InputError("confidence holds NaN, which cannot be ranked. Leave those items out.")
    if ((right != 0) & (right != 1)).any():
        raise InputError("correct must hold only true and false, or 1 and 0: pass prediction == label.")
    order = np.argsort(-scores)
    ranked = scores[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    return Curve(ranked[ends], ends + 1, np.cumsum(right[order] == 0)[ends])


def _area_under_error(points: Curve, start: float) -> float:
    coverage, error = points.coverage, points.error
    beyond = coverage > start
    # np.interp extends the curve flat to the left of its first point.
    first = np.interp(start, coverage, error)
    return float(np.trapezoid(np.append(first, error[beyond]), np.append(start, coverage[beyond])))


def ncg(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Normalized confidence gain (Kazanskii and Kasianov, A.1); higher is better.

    (integral of accuracy over coverage 0.1 to 1, minus 0.9 a) / (0.9 (1 - a)), where a is the
    accuracy. It can be negative, and is NaN when every prediction is right. See `ncg_ceiling`.
    """
    points = curve(confidence, correct)
    room = (1 - LOWEST_COVERAGE) * float(points.error[-1])
    return 1 - _area_under_error(points, LOWEST_COVERAGE) / room if room else math.nan


def ncg_ceiling(accuracy: float) -> float:
    """The NCG that a perfect ranking of many items reaches at this accuracy."""
    if accuracy == 1:
        return math.nan
    flat_until = max(accuracy, LOWEST_COVERAGE)
    area = flat_until - LOWEST_COVERAGE - accuracy * math.log(flat_until)
    return (area / (1 - LOWEST_COVERAGE) - accuracy) / (1 - accuracy)


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Area under the curve of error against coverage, as in fd-shifts, unscaled; lower is better."""
    return _area_under_error(curve(confidence, correct), 0.0)


def excess_aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """AURC less that of the perfect ranking of the same predictions."""
    own = aurc(confidence, correct)
    right_last = np.sort(as_floats(correct, "correct"))
    return own - aurc(np.arange(len(right_last)), right_last)


def augrc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Area under the share of all items that are accepted and wrong, against coverage; lower is better."""
    points = curve(confidence, correct)
    return float(np.trapezoid(np.append(0, points.wrong / points.accepted[-1]), np.append(0, points.coverage)))
