"""Exact intervals for a share."""

from scipy.special import betaincinv


def upper_bound(hits: int, total: int, risk: float) -> float:
    """The Clopper-Pearson bound that the true share exceeds with chance at most `risk`."""
    return 1.0 if hits == total else float(betaincinv(hits + 1, total - hits, 1 - risk))


def lower_bound(hits: int, total: int, risk: float) -> float:
    return 1 - upper_bound(total - hits, total, risk)


def interval(hits: int, total: int, level: float = 0.95) -> tuple[float, float]:
    tail = (1 - level) / 2
    return lower_bound(hits, total, tail), upper_bound(hits, total, tail)
