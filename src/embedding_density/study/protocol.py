"""The seeded splits."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Bools, Floats, Ints

SUBSETS = 3
# The share of each set that is used for tuning, and for nothing else in the same table.
TUNING = {"internal": 0.75, "validation": 0.25, "external": 0.25}


def tuning_mask(name: str, size: int, seed: int) -> Bools:
    order = np.random.default_rng([seed, list(TUNING).index(name)]).permutation(size)
    return order < min(max(1, round(TUNING[name] * size)), size - 1)


def label_disjoint_subsets(labels: Sequence[str], among: Bools, seed: int) -> list[Ints]:
    """The rows `among`, in three parts that share no label. There are fewer parts with fewer labels."""
    rows = np.flatnonzero(among)
    names, codes = np.unique(np.array(labels)[rows], return_inverse=True)
    part = np.random.default_rng(seed).permutation(len(names)) % SUBSETS
    return [rows[part[codes] == number] for number in range(min(SUBSETS, len(names)))]


def mean_and_deviation(values: Sequence[float] | Floats) -> tuple[float | None, float | None]:
    """Over the subsets where the figure is defined; the deviation is the sample's, with n - 1."""
    defined = np.array(values)[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None, float(defined.std(ddof=1)) if len(defined) > 1 else None
