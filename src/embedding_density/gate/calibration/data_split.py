"""Which calibration rows a fit may see. A certificate needs the others."""

import numpy as np

from ...arrays import Ints
from ...metrics.groups import Groups

# Below this many items, every label is worth more to the certificate than to a fit.
_FEWEST_TO_SPLIT = 1000
_FIT_SHARE = 0.2
_MOST_TO_FIT = 5000
_LARGE_SHARE = 0.01


def fit_size(items: int) -> int:
    return 0 if items < _FEWEST_TO_SPLIT else min(int(items * _FIT_SHARE), _MOST_TO_FIT)


def fit_indices(groups: Groups) -> Ints:
    """Draw whole groups. A large or popular one is split, or the certificate could miss much of the traffic."""
    rows = len(groups.codes)
    drawn = np.zeros(rows, bool)
    drawn[np.random.default_rng(0).permutation(rows)[: fit_size(rows) if fit_size(groups.count) else 0]] = True
    is_split = (groups.weights < 1) | (groups.sizes[groups.codes] > _LARGE_SHARE * rows)
    return np.flatnonzero(np.where(is_split, drawn, drawn[groups.first_rows][groups.codes]))
