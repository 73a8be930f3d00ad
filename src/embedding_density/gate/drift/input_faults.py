"""Detect two input faults that no score shows: a stuck input, and a rise in unreadable items."""

import math

import numpy as np
from pydantic import BaseModel

from ...arrays import Ints, Objects
from ...errors import pluralize, preview
from ...metrics.intervals import upper_bound
from ...scores.find_groups import BURST_SIZE
from ..spec import Array, GateSpec
from .martingale import log_payouts
from .result import DESCRIBED_ITEMS, Finding, direction

# A stuck group is this many times the largest ordinary one, and takes this fraction of the rows that that one left.
_STUCK_FACTOR, _STUCK_FRACTION = 3, 0.25
# Any source may have this fraction of unreadable items.
_TOLERATED_FRACTION = 0.02
# The bets: that this fraction of the other items has become unreadable too. A stored monitor has a wealth for each.
_RISES = np.array([0.04, 0.12])
_ALPHA_FRACTION = 0.1


def largest_ordinary_group(spec: GateSpec) -> int:
    """Get the size up to which a group is never taken for a stuck input."""
    return math.ceil(_STUCK_FACTOR * max(BURST_SIZE, spec.inputs.largest_group))


def detect_stuck_input(spec: GateSpec, codes: Ints, ids: Objects, out_of: int) -> Finding:
    """Check whether one group is far larger than any at calibration, and fills much of `out_of` rows.

    `codes` are the rows' groups, and `ids` name the last of those rows. Only a group with such a row is considered.
    """
    sizes = np.bincount(codes)[codes[-len(ids) :]]
    size, before = int(sizes.max()), spec.inputs.largest_share
    is_stuck = size > largest_ordinary_group(spec) and size >= (before + _STUCK_FRACTION * (1 - before)) * out_of
    after = size / len(codes)
    text = (
        f"The largest group, that of {preview([ids[sizes.argmax()]])}, holds {size:,} "
        f"of {pluralize(len(codes), 'item')} ({after:.1%}), against {before:.1%} at calibration."
    )
    if is_stuck:
        text = f"The input looks stuck, as when a camera freezes or goes black, or one item is repeated. {text}"
    return Finding("stuck_input", is_stuck, float(not is_stuck), direction(before, after), before, after, text)


class UnreadableTest(BaseModel):
    """A sequential likelihood-ratio test of "items are unreadable no more often than at calibration".

    As in `martingale.py`, the wealth ever reaches 1 / p with chance at most p, and a stream pays it out over time. A
    monitor's state stores these fields.
    """

    time: int = 0
    log_wealth: Array = np.full(len(_RISES), -1e300)
    log_peak: float = 0.0
    recent_share: float = 0.0

    def update(self, spec: GateSpec, unreadable: int, items: int, alpha: float, *, is_last: bool = False) -> Finding:
        """Count `items` more, of which `unreadable` failed, and return the finding.

        `is_last` spends the whole error budget now, for a test of one batch.
        """
        known = spec.inputs.unreadable
        given = known + len(spec.reference.correct)
        usual = max(_TOLERATED_FRACTION, upper_bound(known, given, 0.001))
        gains = unreadable * np.log1p(_RISES * (1 - usual) / usual) + (items - unreadable) * np.log1p(-_RISES)
        payout = 0.0 if is_last else log_payouts(np.array([self.time, self.time + items], float))
        self.log_wealth = np.logaddexp(self.log_wealth, payout - np.log(len(_RISES))) + gains
        self.log_peak = max(self.log_peak, float(np.logaddexp.reduce(self.log_wealth)))
        earlier = min(self.time, max(DESCRIBED_ITEMS - items, 0))
        self.time, self.recent_share = self.time + items, (earlier * self.recent_share + unreadable) / (earlier + items)
        p_value, before, after = min(1, math.exp(-self.log_peak) / _ALPHA_FRACTION), known / given, self.recent_share
        text = f"{after:.1%} of the items are unreadable, against {before:.1%} at calibration."
        return Finding("unreadable", p_value <= alpha, float(p_value), direction(before, after), before, after, text)
