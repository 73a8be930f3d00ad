"""What the calibration set would certify at other target errors, by softmax, with corrections, or with more labels."""

from dataclasses import replace

import numpy as np
from scipy.special import betainc

from ...metrics.selective import curve
from ...scores.joint import has_second_opinion
from ..spec import OperatingPoint
from .method_selection import MethodSelector
from .rule_fit import LabeledEvidence
from .target import DEFAULT_MAX_ERROR, Target

_USUAL_ERRORS = (0.01, 0.02, 0.05, 0.1)
# The multiples of the calibration set that are projected, and the gain in coverage that is worth more labels.
_GROWTH, _MIN_GAIN = np.array([1.5, 2, 3, 5, 10]), 0.03


def operating_points(labeled: LabeledEvidence, target: Target, own: MethodSelector) -> list[OperatingPoint]:
    """Calibrate to each usual error and to the gate's own, just as a run with that `max_error` would.

    `own` is the selector that was fitted for `target`.
    """
    own_error = target.max_error or DEFAULT_MAX_ERROR

    def selector(method: str, *, corrections: bool) -> MethodSelector:
        variant = replace(target, method=method, max_error=own_error, coverage=1.0, corrections=corrections)
        return own if variant == target else labeled.fit_rule(variant).selector

    plain = selector(target.method, corrections=False)
    softmax = None if labeled.evidence.top_probability is None else selector("softmax", corrections=False)
    corrected = selector(target.method, corrections=True) if has_second_opinion(labeled.evidence) else None
    points = []
    for error in sorted({*_USUAL_ERRORS, own_error}):
        coverages = {each: _coverage(each, error) for each in (plain, softmax, corrected) if each}
        mine = corrected if corrected and target.corrections else plain
        more, then = _with_more_labels(mine, error, coverages[mine], target.risk)
        points.append(
            OperatingPoint(
                max_error=error,
                coverage=coverages[plain],
                softmax=coverages[softmax] if softmax else None,
                corrections=coverages[corrected] if corrected else None,
                more_labels=more,
                coverage_with_more=then,
            )
        )
    return points


def _coverage(selector: MethodSelector, max_error: float) -> float:
    found = selector.certified(max_error)
    return float(selector.accepted(found).mean()) if found else 0.0


def _with_more_labels(
    selector: MethodSelector, max_error: float, now: float, risk: float
) -> tuple[int | None, float | None]:
    """Estimate how many more labels bring most of what ten times as many would, and the coverage then.

    It supposes that the error at each coverage stays as it was measured, with half a mistake added.
    """
    _, confidence, lowest = selector.fitted(selector.by_preference[0])
    rows, items = selector.allowed & (confidence >= lowest), len(confidence)
    if not rows.any():
        return None, None
    points = curve(confidence[rows], selector.correct[rows])
    sample = np.unique(np.linspace(0, len(points.accepted) - 1, 200).astype(int))
    accepted, error = points.accepted[sample], (points.wrong[sample] + 0.5) / (points.accepted[sample] + 1)
    sizes = _GROWTH[:, None] * accepted * selector.effective_size / selector.allowed.sum()
    # About half of the risk is left for a threshold, unless all the stricter ones have passed.
    passes = betainc(np.maximum(sizes * (1 - error), 1e-9), sizes * error + 1, 1 - max_error) <= risk / 2
    gains = (passes * accepted).max(axis=1) / items - now
    if gains[-1] < _MIN_GAIN:
        return None, None
    step = int((gains >= max(_MIN_GAIN, 2 / 3 * gains[-1])).argmax())
    return int(float(f"{(_GROWTH[step] - 1) * items:.2g}")), now + float(gains[step])
