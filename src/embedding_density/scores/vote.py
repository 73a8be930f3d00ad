"""Which class the nearest base items favor."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from .density import DEFAULT_NEIGHBORS

VOTE_NEIGHBORS = 30
# As a share of the 10th neighbor's squared distance, so that it suits any embedder and metric.
_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Vote:
    """`weights` sum to 1 over each item's labeled neighbors; `classes` is -1 for the others."""

    weights: Floats
    classes: Ints

    def share(self, of: Ints) -> Floats:
        return np.where((self.classes == of[:, None]) & (self.classes >= 0), self.weights, 0).sum(axis=1).clip(max=1)

    def log_odds(self, of: Ints) -> Floats:
        """Each side also gets the last voter's weight: a class that is absent may lie just beyond it."""
        theirs = self.classes == of[:, None]
        unseen = self.weights[:, -1] + 1e-6
        support, against = (np.where(side, self.weights, 0).sum(axis=1) for side in (theirs, ~theirs))
        return np.log((support + unseen) / (against + unseen))

    def favorite(self) -> tuple[Ints, Floats]:
        """The class with the largest share, and that share."""
        order = np.argsort(self.classes, axis=1)
        classes, weights = (np.take_along_axis(array, order, axis=1) for array in (self.classes, self.weights))
        totals = np.cumsum(weights, axis=1)
        begins = np.diff(classes, axis=1, prepend=-2) != 0
        shares = totals - np.maximum.accumulate(np.where(begins, totals - weights, 0), axis=1)
        rows, best = np.arange(len(order)), shares.argmax(axis=1)
        return classes[rows, best], shares[rows, best].clip(max=1)


def vote(squared_distances: Floats, classes: Ints) -> Vote:
    """Weights fall off as exp(-distance / temperature). Both arrays are (items, k), nearest first."""
    distances, classes = squared_distances[:, :VOTE_NEIGHBORS].astype(np.float64), classes[:, :VOTE_NEIGHBORS]
    scale = distances[:, :DEFAULT_NEIGHBORS][:, -1:]
    weights = np.exp((distances[:, :1] - distances) / (_TEMPERATURE * scale + 1e-30)) * (classes >= 0)
    return Vote(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), classes)
