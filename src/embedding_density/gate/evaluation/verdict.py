"""What an interval of the measured error says of a certificate."""

from typing import Literal

type Verdict = Literal["holds", "violated", "too few labels", "not held out"]


def verdict_of(bounds: tuple[float, float], max_error: float) -> Verdict:
    return "holds" if bounds[1] <= max_error else "violated" if bounds[0] > max_error else "too few labels"
