"""A test martingale for one signal: it bets against "the stream is exchangeable with the calibration set".

An item's rank among the reference items falls into one of a fixed number of bins. Under exchangeability the next item's
bin has exactly the chance (reference gaps in the bin + stream items in it so far) / (their totals), so the reference
grows while memory stays fixed. Bets that are fair at those odds make a martingale, and by Ville's inequality its wealth
ever reaches 1 / alpha with chance at most alpha. The starting wealth is paid out over time, so that some is left for a
change at any moment.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel

from ...arrays import Floats, Ints
from ...scores.ranks import items_below
from ..spec import Array

# A stored monitor's arrays depend on the bins, the memory and the betting functions.
_BINS = 100
# How many recent items the adaptive bet learns from.
_MEMORY_ITEMS = 150
_UPDATE_BATCH_SIZE = 512


def _betting_functions() -> Floats:
    """Tabulate the fixed bets as (bins, bets). Each bets that a fraction of the items now crowds toward one end."""
    edges = np.linspace(0, 1, _BINS + 1)
    low = [
        1 - fraction + fraction * _BINS * np.diff(edges**power)
        for fraction, power in ((0.12, 0.25), (0.5, 0.35), (1, 0.65), (1, 0.85))
    ]
    return np.column_stack([*low, *(bet[::-1] for bet in low[1:])])


_BETTING_FUNCTIONS = _betting_functions()


def log_payouts(times: Floats) -> Floats:
    """Compute the log prior mass of a change point between each two consecutive `times`."""
    unspent = _log_unspent(times)
    return np.asarray(unspent[:-1] + np.log(-np.expm1(np.diff(unspent))))


def _log_unspent(time: Floats) -> Floats:
    """Compute the log of the starting wealth that is still kept back. It lasts for billions of items."""
    return -0.3 * np.log1p(time / 1000)


class Ranker:
    """Assigns values to bins by their rank among the reference values."""

    def __init__(self, reference: Floats) -> None:
        self._ordered = np.sort(reference)
        self._keys = np.sort(self._keys_of(self._ordered, np.random.default_rng(1).random(len(reference))))

    def _keys_of(self, values: Floats, noise: Floats) -> Floats:
        return 2 * items_below(values, self._ordered) + noise

    def bins(self, values: Floats, noise: Floats) -> Ints:
        """Find each value's bin.

        `noise`, uniform in [0, 1), breaks ties, which makes the odds exact for classes and flags too.
        """
        return np.searchsorted(self._keys, self._keys_of(values, noise)) * _BINS // (len(self._keys) + 1)


class Martingale(BaseModel):
    """The running bets on one signal. A monitor's state stores these fields.

    Attributes:
        time: The number of items so far.
        counts: For each bin, the reference's gaps plus the stream's items.
        recent: For each bin, an exponentially fading count of the stream's items.
        log_wealth: For each fixed bet, and last for the adaptive one.
        log_peak: The highest total log wealth so far. exp(-log_peak) is an anytime-valid p-value.
    """

    time: int = 0
    counts: Array
    recent: Array
    log_wealth: Array
    log_peak: float = 0.0

    @classmethod
    def fresh(cls, reference_items: int) -> Self:
        """Start a martingale against this many reference items."""
        gaps = np.arange(reference_items + 1) * _BINS // (reference_items + 1)
        counts = np.bincount(gaps, minlength=_BINS).astype(np.float64)
        # Finite, because JSON has no minus infinity.
        return cls(counts=counts, recent=np.zeros(_BINS), log_wealth=np.full(_BETTING_FUNCTIONS.shape[1] + 1, -1e300))

    def update(self, bins: Ints) -> None:
        """Bet on more items, given their bins in order."""
        for start in range(0, len(bins), _UPDATE_BATCH_SIZE):
            self.log_peak = max(
                self.log_peak, float(self._update_batch(bins[start : start + _UPDATE_BATCH_SIZE]).max())
            )

    def _update_batch(self, bins: Ints) -> Floats:
        """Advance by one batch of items, and give the log of the total wealth after each."""
        steps = np.arange(len(bins))
        hits = np.zeros((len(bins) + 1, _BINS))
        hits[steps + 1, bins] = 1
        # Each row holds what was known before its item came, and the last what is known after all.
        counts = self.counts + np.cumsum(hits, axis=0)
        fading = (1 - 1 / _MEMORY_ITEMS) ** np.arange(len(hits))[:, None]
        recent = (self.recent + np.cumsum(hits / fading, axis=0)) * fading
        odds = counts[:-1] / counts[:-1].sum(axis=1, keepdims=True)
        adaptive = (recent[steps, bins] / odds[steps, bins] + _MEMORY_ITEMS) / (recent[:-1].sum(axis=1) + _MEMORY_ITEMS)
        gains = np.log(np.column_stack([_BETTING_FUNCTIONS[bins] / (odds @ _BETTING_FUNCTIONS), adaptive]))

        # wealth = (wealth + payout) * gain, solved for all steps at once.
        times = self.time + np.arange(len(bins) + 1.0)
        payouts = log_payouts(times) - np.log(gains.shape[1])
        gained = np.cumsum(gains, axis=0)
        stakes = np.vstack([self.log_wealth, payouts[:, None] - (gained - gains)])
        wealth = np.logaddexp.accumulate(stakes, axis=0)[1:] + gained

        self.time += len(bins)
        self.counts, self.recent, self.log_wealth = (each[-1].copy() for each in (counts, recent, wealth))
        return np.asarray(np.logaddexp(np.logaddexp.reduce(wealth, axis=1), _log_unspent(times[1:])))
