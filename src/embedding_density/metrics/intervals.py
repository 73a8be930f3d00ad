"""Confidence intervals for a fraction: Clopper-Pearson, and an anytime-valid one.

For dependent rows, the counts are effective ones and need not be whole.
"""

import math

from scipy.special import betaincinv, betaln, xlog1py, xlogy


def upper_bound(hits: float, total: float, risk: float) -> float:
    """Compute the Clopper-Pearson bound that the true fraction exceeds with probability at most `risk`."""
    return 1.0 if hits >= total else float(betaincinv(hits + 1, total - hits, 1 - risk))


def lower_bound(hits: float, total: float, risk: float) -> float:
    """Compute the Clopper-Pearson bound that the true fraction is below with probability at most `risk`."""
    return 1 - upper_bound(total - hits, total, risk)


def interval(hits: float, total: float, level: float = 0.95) -> tuple[float, float]:
    """Compute the two-sided Clopper-Pearson interval at the confidence `level`."""
    tail = (1 - level) / 2
    return lower_bound(hits, total, tail), upper_bound(hits, total, tail)


def anytime_interval(hits: float, total: float, level: float, expected: float) -> tuple[float, float]:
    """Compute an interval that holds at all sample sizes at once, so one may look again after every item.

    It is Robbins's beta-binomial confidence sequence. `expected` is the mean of the beta prior: it
    must be fixed in advance, and only moves where the interval is tightest.
    """
    if not total:
        return 0.0, 1.0
    misses, other = total - hits, 1 / expected - 1
    floor = betaln(1 + hits, other + misses) - betaln(1, other) + math.log(1 - level)

    def end(outside: float) -> float:
        inside = hits / total
        for _ in range(50):
            middle = (inside + outside) / 2
            if xlogy(hits, middle) + xlog1py(misses, -middle) >= floor:
                inside = middle
            else:
                outside = middle
        return outside

    return end(0.0), end(1.0)
