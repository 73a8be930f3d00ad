"""The paper's evaluation protocol: seeded tuning splits, label-disjoint test subsets, and averages over those."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Bools, Floats, Ints

_SUBSETS = 3
# The fraction of each set that is used for tuning, and for nothing else in the same table.
_TUNING_FRACTIONS = {"internal": 0.75, "validation": 0.25, "external": 0.25}


def tuning_mask(name: str, size: int, seed: int) -> Bools:
    """Mark the tuning split of the set of this name. Both it and the rest keep at least one item."""
    order = np.random.default_rng([seed, list(_TUNING_FRACTIONS).index(name)]).permutation(size)
    return order < min(max(1, round(_TUNING_FRACTIONS[name] * size)), size - 1)


def label_disjoint_subsets(labels: Sequence[str], among: Bools, seed: int) -> list[Ints]:
    """Split the rows `among` into three subsets that share no label, or into fewer if there are fewer labels."""
    rows = np.flatnonzero(among)
    names, codes = np.unique(np.array(labels)[rows], return_inverse=True)
    part = np.random.default_rng(seed).permutation(len(names)) % _SUBSETS
    return [rows[part[codes] == number] for number in range(min(_SUBSETS, len(names)))]


def mean_and_deviation(values: Sequence[float] | Floats) -> tuple[float | None, float | None]:
    """Compute the mean and the sample standard deviation, ignoring NaN. Each is None if too few values remain."""
    defined = np.array(values)[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None, float(defined.std(ddof=1)) if len(defined) > 1 else None
