"""Ranks with ties, without the second that SciPy's statistics take to import."""

import numpy as np

from ..arrays import Floats


def items_below(values: Floats, ordered: Floats) -> Floats:
    """How many of the `ordered` ones lie below each value. A tie counts as half."""
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2


def ranks(values: Floats) -> Floats:
    """From 1. Tied values share the mean of their ranks."""
    return items_below(values, np.sort(values)) + 0.5
