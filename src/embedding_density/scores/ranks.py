"""Ranks with ties. `scipy.stats` has them too, but takes a second to import."""

import numpy as np

from ..arrays import Floats


def items_below(values: Floats, ordered: Floats) -> Floats:
    """Count the `ordered` values that lie below each value. A tie counts as half."""
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2


def ranks(values: Floats) -> Floats:
    """Rank the values from 1. Tied values get the mean of their ranks."""
    return items_below(values, np.sort(values)) + 0.5
