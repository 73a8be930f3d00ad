"""A two-sample permutation test of several statistics at once (Westfall and Young's min-p)."""

import math
from collections.abc import Callable

import numpy as np

from ...arrays import Floats, Ints

# Takes draws of the smaller sample as (draws, size) positions, and gives one number a draw; higher is stranger.
type Statistic = Callable[[Ints], Floats]
_POSITIONS_AT_ONCE = 1 << 19


def smallest_p_value(total: int, size: int) -> float:
    """That of a sample which is more extreme than every other."""
    return 1 / math.comb(total, min(size, total - size, 8))


def adjusted_p_values(statistics: list[Statistic], shares: Floats, sample: Ints, total: int, alpha: float) -> Floats:
    """One p-value for each statistic. Their minimum is a valid p-value for all of them together.

    `shares` says how the false alarms are divided. Statistics that move together cost no more than one.
    """
    random = np.random.default_rng(0)
    draws = max(2000, math.ceil(50 / alpha))
    step = min(1000, max(1, _POSITIONS_AT_ONCE // len(sample)))
    values = [np.column_stack([statistic(sample[None]) for statistic in statistics])]
    for start in range(0, draws, step):
        drawn = np.array(
            [random.choice(total, len(sample), replace=False, shuffle=False) for _ in range(min(step, draws - start))]
        )
        values.append(np.column_stack([statistic(drawn) for statistic in statistics]))
    # Rounded, so that the order of a sum cannot break a tie.
    rounded = np.concatenate(values).astype(np.float32)
    as_strange = [len(column) - np.searchsorted(np.sort(column), column) for column in rounded.T]
    weighted = np.column_stack(as_strange) / shares
    return np.searchsorted(np.sort(weighted.min(axis=1)), weighted[0], side="right") / len(weighted)
