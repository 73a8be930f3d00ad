"""Split the calibration rows into those that fit a score and those that certify its threshold."""

from collections.abc import Callable

import numpy as np

from ...arrays import Ints
from ...metrics.groups import Groups

# Below this many items, every label is worth more to the certificate than to a fit.
_MIN_ITEMS_TO_SPLIT = 1000
_FIT_FRACTION = 0.2
_MAX_FIT_ITEMS = 5000
_MIN_ITEMS_FOR_JOINT, _JOINT_FIT_ITEMS = 150, 50
# A group with more than this fraction of the rows is split.
_LARGE_GROUP_FRACTION = 0.01


def fit_size(items: int) -> int:
    """Count the items to set aside for fitting."""
    return 0 if items < _MIN_ITEMS_TO_SPLIT else min(int(items * _FIT_FRACTION), _MAX_FIT_ITEMS)


def joint_fit_size(items: int) -> int:
    """Count the items to set aside for a joint opinion that needs labels. Its few weights take only a few dozen."""
    return fit_size(items) or (0 if items < _MIN_ITEMS_FOR_JOINT else min(int(items * _FIT_FRACTION), _JOINT_FIT_ITEMS))


def fit_indices(groups: Groups, size_for: Callable[[int], int] = fit_size) -> Ints:
    """Draw the rows to fit on, keeping each group together. `size_for` says how many of so many items can be spared.

    Large groups and heavily repeated items are split by row, so that the certifying rows still represent them.
    """
    rows = len(groups.codes)
    drawn = np.zeros(rows, bool)
    drawn[np.random.default_rng(0).permutation(rows)[: size_for(rows) if size_for(groups.count) else 0]] = True
    is_split = (groups.weights < 1) | (groups.sizes[groups.codes] > _LARGE_GROUP_FRACTION * rows)
    return np.flatnonzero(np.where(is_split, drawn, drawn[groups.first_rows][groups.codes]))
