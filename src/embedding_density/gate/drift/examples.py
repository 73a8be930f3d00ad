"""Choose the items that show a drift finding, for the report."""

import numpy as np

from ...arrays import Ints
from ...scores.familiarity import familiarity
from ..signals import Signals
from .result import LOW_FAMILIARITY, Finding, class_shifts

_MAX_ITEMS, _MAX_CLASSES = 12, 4
# The signal that a finding's items are ranked by.
_RANKED_BY = {
    "familiarity": "support",
    "acceptance": "confidence",
    **{name: name for name in ("confidence", "top_probability", "logit_spread")},
}


def rows_showing(found: Finding, signals: Signals, reference: Signals) -> Ints:
    """Find a few rows that went furthest the way that a signal moved. An input fault has none."""
    if found.signal == "class_mix" and "predicted" in signals:
        return _of_risen_classes(signals["predicted"], reference["predicted"])
    if (values := signals.get(_RANKED_BY.get(found.signal, ""))) is None:
        return np.empty(0, int)
    rows = np.argsort(-values if found.direction == "up" else values, kind="stable")[:_MAX_ITEMS]
    if found.signal == "familiarity" and found.direction != "up":
        return rows[familiarity(values[rows], np.sort(reference["support"])) <= LOW_FAMILIARITY]
    return rows


def _of_risen_classes(predicted: Ints, reference: Ints) -> Ints:
    """Draw rows that are predicted as one of the classes that gained most, the first of those first."""
    gains = class_shifts(reference, predicted)[2]
    risen = [code - 1 for code in np.argsort(-gains)[:_MAX_CLASSES] if gains[code] > gains.max() / 2]
    random = np.random.default_rng(0)
    drawn = [random.permutation(np.flatnonzero(predicted == code))[: _MAX_ITEMS // len(risen)] for code in risen]
    return np.concatenate([np.empty(0, int), *drawn])
