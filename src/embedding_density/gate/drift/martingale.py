"""Betting against "the stream is exchangeable with the calibration set", on one signal.

An item's rank among the reference items falls into one of a fixed number of bins. Under
exchangeability the next item's bin has exactly the chance (reference gaps in the bin + stream
items in it so far) / (their totals), so the reference grows while memory stays fixed. Bets that
are fair at those odds make a martingale, and by Ville's inequality its wealth ever reaches
1 / alpha with chance at most alpha. The starting wealth is paid out over time, so that some is
left for a change at any moment.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel

from ...arrays import Floats, Ints
from ...scores.ranks import items_below
from ..spec import Array

_BINS = 100
# How many recent items the adaptive bet learns from.
_MEMORY = 150
_BLOCK = 512


def _tilts() -> Floats:
    """(bins, bets): each bets that a share of the items now crowds toward one end."""
    edges = np.linspace(0, 1, _BINS + 1)
    low = [
        1 - share + share * _BINS * np.diff(edges**power)
        for share, power in ((0.12, 0.25), (0.5, 0.35), (1, 0.65), (1, 0.85))
    ]
    return np.column_stack([*low, *(tilt[::-1] for tilt in low[1:])])


_TILTS = _tilts()


def log_payouts(times: Floats) -> Floats:
    """The part of the starting wealth that is put to work between each time and the next."""
    unspent = _log_unspent(times)
    return np.asarray(unspent[:-1] + np.log(-np.expm1(np.diff(unspent))))


def _log_unspent(time: Floats) -> Floats:
    """The part of the starting wealth that is still kept back. It lasts for billions of items."""
    return -0.3 * np.log1p(time / 1000)


class Ranker:
    """Finds the bins of values among the reference's."""

    def __init__(self, reference: Floats) -> None:
        self._ordered = np.sort(reference)
        self._keys = np.sort(self._keys_of(self._ordered, np.random.default_rng(1).random(len(reference))))

    def _keys_of(self, values: Floats, noise: Floats) -> Floats:
        return 2 * items_below(values, self._ordered) + noise

    def bins(self, values: Floats, noise: Floats) -> Ints:
        """`noise`, uniform in [0, 1), breaks ties, which makes the odds exact for classes and flags too."""
        return np.searchsorted(self._keys, self._keys_of(values, noise)) * _BINS // (len(self._keys) + 1)


class Martingale(BaseModel):
    time: int = 0
    counts: Array
    recent: Array
    log_wealth: Array
    log_peak: float = 0.0

    @classmethod
    def fresh(cls, reference_items: int) -> Self:
        gaps = np.arange(reference_items + 1) * _BINS // (reference_items + 1)
        counts = np.bincount(gaps, minlength=_BINS).astype(np.float64)
        # Finite, because JSON has no minus infinity.
        return cls(counts=counts, recent=np.zeros(_BINS), log_wealth=np.full(_TILTS.shape[1] + 1, -1e300))

    def update(self, bins: Ints) -> None:
        for start in range(0, len(bins), _BLOCK):
            self.log_peak = max(self.log_peak, float(self._play(bins[start : start + _BLOCK]).max()))

    def _play(self, bins: Ints) -> Floats:
        """The log of the total wealth after each item."""
        turns = np.arange(len(bins))
        hits = np.zeros((len(bins) + 1, _BINS))
        hits[turns + 1, bins] = 1
        # Each row holds what was known before its item came, and the last what is known after all.
        counts = self.counts + np.cumsum(hits, axis=0)
        fading = (1 - 1 / _MEMORY) ** np.arange(len(hits))[:, None]
        recent = (self.recent + np.cumsum(hits / fading, axis=0)) * fading
        odds = counts[:-1] / counts[:-1].sum(axis=1, keepdims=True)
        adaptive = (recent[turns, bins] / odds[turns, bins] + _MEMORY) / (recent[:-1].sum(axis=1) + _MEMORY)
        gains = np.log(np.column_stack([_TILTS[bins] / (odds @ _TILTS), adaptive]))

        # wealth = (wealth + payout) * gain, solved for all turns at once.
        times = self.time + np.arange(len(bins) + 1.0)
        payouts = log_payouts(times) - np.log(gains.shape[1])
        gained = np.cumsum(gains, axis=0)
        stakes = np.vstack([self.log_wealth, payouts[:, None] - (gained - gains)])
        wealth = np.logaddexp.accumulate(stakes, axis=0)[1:] + gained

        self.time += len(bins)
        self.counts, self.recent, self.log_wealth = (each[-1].copy() for each in (counts, recent, wealth))
        return np.asarray(np.logaddexp(np.logaddexp.reduce(wealth, axis=1), _log_unspent(times[1:])))
