"""Split the calibration rows into those that fit a score and those that certify its threshold."""

from collections.abc import Iterable

import numpy as np

from ...arrays import Bools, Ints
from ...metrics.groups import Groups

# Below this many items, every label is worth more to the certificate than to a fit.
_MIN_ITEMS_TO_SPLIT = 1000
_FIT_FRACTION = 0.2
_MAX_FIT_ITEMS = 5000
# A group with more than this fraction of the rows is split.
_LARGE_GROUP_FRACTION = 0.01


def fit_size(items: int) -> int:
    """Count the items to set aside for fitting."""
    return 0 if items < _MIN_ITEMS_TO_SPLIT else min(int(items * _FIT_FRACTION), _MAX_FIT_ITEMS)


def fit_indices(groups: Groups, protected: Iterable[Bools] = ()) -> Ints:
    """Draw the rows to fit on, keeping each group together.

    Large groups and heavily repeated items are split by row, so that the certifying rows still represent them. No row
    is drawn unless each of the `protected` classes, which has a bound of its own to certify, can spare some too.
    """
    rows, fewest = len(groups.codes), min([groups.count, *(groups.take(members).count for members in protected)])
    drawn = np.zeros(rows, bool)
    drawn[np.random.default_rng(0).permutation(rows)[: fit_size(rows) if fit_size(fewest) else 0]] = True
    is_split = (groups.weights < 1) | (groups.sizes[groups.codes] > _LARGE_GROUP_FRACTION * rows)
    return np.flatnonzero(np.where(is_split, drawn, drawn[groups.first_rows][groups.codes]))
