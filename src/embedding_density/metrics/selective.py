"""Metrics for selective prediction: how well a confidence ranks right predictions above wrong ones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, as_floats
from ..errors import InputError

# NCG ignores coverages below this one.
LOWEST_COVERAGE = 0.1


class Curve(NamedTuple):
    """A risk-coverage curve, with one point for each distinct confidence, most confident first.

    Attributes:
        thresholds: The confidence at each point.
        accepted: Number of items whose confidence is at least the threshold.
        wrong: Number of those items whose prediction is wrong.
        coverage: Fraction of all items that are accepted.
        error: Fraction of the accepted items that are wrong.
    """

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
    """Compute the risk-coverage curve of the rule `confidence >= threshold`. Tied items enter together.

    Args:
        confidence: One number for each prediction; higher is more confident.
        correct: Whether each prediction is right.

    Returns:
        The arrays `thresholds`, `accepted`, `wrong`, `coverage` and `error`, as attributes, most confident first.

    Example:
        >>> metrics.curve([0.9, 0.8, 0.8, 0.1], [1, 1, 1, 0]).error.tolist()
        [0.0, 0.0, 0.25]
    """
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
    """Integrate the error over the coverages from `start` to 1."""
    coverage, error = points.coverage, points.error
    beyond = coverage > start
    # np.interp extends the curve flat to the left of its first point.
    first = np.interp(start, coverage, error)
    return float(np.trapezoid(np.append(first, error[beyond]), np.append(start, coverage[beyond])))


def ncg(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Compute the normalized confidence gain (NCG; Kazanskii and Kasianov, A.1). Higher is better.

    It is (the integral of accuracy over coverage 0.1 to 1, minus 0.9 a) / (0.9 (1 - a)), where a is the accuracy.

    Args:
        confidence: One number for each prediction; higher is more confident.
        correct: Whether each prediction is right.

    Returns:
        About 0 for a random ranking, less for a worse one, and NaN if every prediction is right. See `ncg_ceiling`.

    Example:
        >>> round(metrics.ncg([0.9, 0.4], [True, False]), 3)
        0.722
    """
    points = curve(confidence, correct)
    room = (1 - LOWEST_COVERAGE) * float(points.error[-1])
    return 1 - _area_under_error(points, LOWEST_COVERAGE) / room if room else math.nan


def ncg_ceiling(accuracy: float) -> float:
    """Compute the NCG that a perfect ranking of many items reaches.

    Args:
        accuracy: Fraction of the predictions that are right.

    Returns:
        The highest NCG at this accuracy, or NaN at an accuracy of 1.

    Example:
        >>> round(metrics.ncg_ceiling(0.9), 3)
        0.942
    """
    if accuracy == 1:
        return math.nan
    flat_until = max(accuracy, LOWEST_COVERAGE)
    area = flat_until - LOWEST_COVERAGE - accuracy * math.log(flat_until)
    return (area / (1 - LOWEST_COVERAGE) - accuracy) / (1 - accuracy)


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Compute the area under the risk-coverage curve (AURC), as in fd-shifts but unscaled. Lower is better.

    Args:
        confidence: One number for each prediction; higher is more confident.
        correct: Whether each prediction is right.

    Returns:
        The error among accepted items, averaged over all coverages.

    Example:
        >>> metrics.aurc([0.9, 0.4], [True, False])
        0.125
    """
    return _area_under_error(curve(confidence, correct), 0.0)


def excess_aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Compute the AURC minus that of a perfect ranking of the same predictions. Lower is better.

    Args:
        confidence: One number for each prediction; higher is more confident.
        correct: Whether each prediction is right.

    Returns:
        The difference, which is 0 for a perfect ranking without ties.

    Example:
        >>> metrics.excess_aurc([0.9, 0.4], [True, False])
        0.0
    """
    own = aurc(confidence, correct)
    right_last = np.sort(as_floats(correct, "correct"))
    return own - aurc(np.arange(len(right_last)), right_last)


def augrc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """Compute the area under the generalized risk-coverage curve (AUGRC). Lower is better.

    Args:
        confidence: One number for each prediction; higher is more confident.
        correct: Whether each prediction is right.

    Returns:
        The fraction of all items that are accepted and wrong, averaged over all coverages.

    Example:
        >>> metrics.augrc([0.9, 0.4], [True, False])
        0.125
    """
    points = curve(confidence, correct)
    return float(np.trapezoid(np.append(0, points.wrong / points.accepted[-1]), np.append(0, points.coverage)))
