"""The distance-weighted k-nearest-neighbor vote of the base items on an item's class."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from .density import DEFAULT_NEIGHBORS

# Both constants are read when a stored gate decides.
VOTE_NEIGHBORS = 30
# As a fraction of the 10th neighbor's squared distance, so that it suits any embedder and metric.
_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Vote:
    """Each item's neighbors with their classes and voting weights, both of shape (items, k).

    `weights` sum to 1 over an item's labeled neighbors; `classes` is -1 for the others.
    """

    weights: Floats
    classes: Ints

    def fraction(self, codes: Ints) -> Floats:
        """Sum each item's weights for the class with the given code."""
        return np.where((self.classes == codes[:, None]) & (self.classes >= 0), self.weights, 0).sum(axis=1).clip(max=1)

    def fractions(self, classes: int) -> Floats:
        """Sum each item's weights for each of the first `classes` codes, in the shape (items, classes)."""
        known = (self.classes >= 0) & (self.classes < classes)
        cells = (self.classes + classes * np.arange(len(self.classes))[:, None])[known]
        return np.bincount(cells, self.weights[known], len(self.classes) * classes).reshape(-1, classes)

    def log_odds(self, codes: Ints) -> Floats:
        """Compute the log-odds of the vote for the given class against all others.

        Each side also gets the last voter's weight: a class that is absent may lie just beyond it.
        """
        theirs = self.classes == codes[:, None]
        smoothing = self.weights[:, -1] + 1e-6
        in_favor, against = (np.where(side, self.weights, 0).sum(axis=1) for side in (theirs, ~theirs))
        return np.log((in_favor + smoothing) / (against + smoothing))

    def top_class(self) -> tuple[Ints, Floats]:
        """Find the class with the largest fraction of the vote, and that fraction."""
        order = np.argsort(self.classes, axis=1)
        classes, weights = (np.take_along_axis(array, order, axis=1) for array in (self.classes, self.weights))
        totals = np.cumsum(weights, axis=1)
        begins = np.diff(classes, axis=1, prepend=-2) != 0
        fractions = totals - np.maximum.accumulate(np.where(begins, totals - weights, 0), axis=1)
        rows, best = np.arange(len(order)), fractions.argmax(axis=1)
        return classes[rows, best], fractions[rows, best].clip(max=1)


def vote(squared_distances: Floats, classes: Ints) -> Vote:
    """Weight the neighbors by exp(-distance / temperature). Both arrays are (items, k), nearest first."""
    distances, classes = squared_distances[:, :VOTE_NEIGHBORS].astype(np.float64), classes[:, :VOTE_NEIGHBORS]
    scale = distances[:, :DEFAULT_NEIGHBORS][:, -1:]
    weights = np.exp((distances[:, :1] - distances) / (_TEMPERATURE * scale + 1e-30)) * (classes >= 0)
    return Vote(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), classes)
