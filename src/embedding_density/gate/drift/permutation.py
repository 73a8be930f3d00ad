"""A two-sample permutation test of several statistics at once (Westfall and Young's min-p)."""

import math
from collections.abc import Callable

import numpy as np

from ...arrays import Floats, Ints

# Takes draws of the smaller sample as (draws, size) positions, and gives a number for each; higher is more extreme.
type Statistic = Callable[[Ints], Floats]
_POSITION_BATCH_SIZE = 1 << 19


def smallest_p_value(total: int, size: int) -> float:
    """Bound the p-value of the most extreme sample of `size` out of `total`. It is exact up to a size of 8."""
    return 1 / math.comb(total, min(size, total - size, 8))


def adjusted_p_values(statistics: list[Statistic], weights: Floats, sample: Ints, total: int, alpha: float) -> Floats:
    """Compute a p-value for each statistic, adjusted so that their minimum is valid for all together.

    `sample` holds the observed positions among `total`. `weights` divide the false alarms among the statistics; those
    that move together cost no more than one. `alpha` sets the number of permutations.
    """
    random = np.random.default_rng(0)
    draws = max(2000, math.ceil(50 / alpha))
    step = min(1000, max(1, _POSITION_BATCH_SIZE // len(sample)))
    values = [np.column_stack([statistic(sample[None]) for statistic in statistics])]
    for start in range(0, draws, step):
        count = min(step, draws - start)
        drawn = np.array([random.choice(total, len(sample), replace=False, shuffle=False) for _ in range(count)])
        values.append(np.column_stack([statistic(drawn) for statistic in statistics]))
    # Rounded, so that the order of a sum cannot break a tie.
    rounded = np.concatenate(values).astype(np.float32)
    as_extreme = [len(column) - np.searchsorted(np.sort(column), column) for column in rounded.T]
    weighted = np.column_stack(as_extreme) / weights
    return np.searchsorted(np.sort(weighted.min(axis=1)), weighted[0], side="right") / len(weighted)
