"""The verdict on a certificate, from a confidence interval of the measured error."""

from typing import Literal

type Verdict = Literal["holds", "violated", "too few labels", "not held out"]


def verdict_of(bounds: tuple[float, float], max_error: float) -> Verdict:
    """Judge by whether the interval lies below `max_error`, above it, or around it."""
    return "holds" if bounds[1] <= max_error else "violated" if bounds[0] > max_error else "too few labels"
