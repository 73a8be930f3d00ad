"""`Evidence`, the input of every score: neighbor distances, base set statistics and the classifier's outputs."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from ..arrays import Floats, Ints
from . import logits as from_logits
from .density import DEFAULT_NEIGHBORS, density
from .distance import Metric, squared
from .vote import Vote, vote

type Parameters = dict[str, Floats]


@dataclass(frozen=True)
class Evidence:
    """The arrays that scores are computed from, with one row for each item. What is not known is None.

    Attributes:
        metric: The metric of `distances`.
        distances: To the nearest base items, of shape (items, k), nearest first.
        mahalanobis: The distance to the nearest class Gaussian of the base set.
        predicted: The predicted class's code; -1 for a class that the gate does not know, or for no prediction.
        neighbor_classes: The class codes of the nearest base items; -1 for an unlabeled one.
        logits: The classifier's logits, with a column for each class code.
        stated_confidence: The classifier's confidence, if it gives that in place of logits.
        probe: The linear probe's logits. Its first columns are those of `logits`.
        others: The same items' evidence from the gate's further indexes, without the classifier's outputs.
    """

    metric: Metric
    distances: Floats
    mahalanobis: Floats
    predicted: Ints
    neighbor_classes: Ints | None = None
    logits: Floats | None = None
    stated_confidence: Floats | None = None
    probe: Floats | None = None
    others: tuple[Evidence, ...] = ()

    def __len__(self) -> int:
        return len(self.distances)

    def take(self, rows: Ints) -> Evidence:
        """Select some items, in every index."""
        arrays = {item.name: getattr(self, item.name) for item in fields(self)}
        taken: dict[str, Any] = {name: array[rows] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return replace(self, others=tuple(other.take(rows) for other in self.others), **taken)

    @property
    def views(self) -> tuple[Evidence, ...]:
        """The evidence of each index, beginning with this one."""
        return (self, *self.others)

    @cached_property
    def density(self) -> Floats:
        return density(self.distances, DEFAULT_NEIGHBORS, self.metric)

    @cached_property
    def squared_distances(self) -> Floats:
        return squared(self.distances, self.metric)

    @cached_property
    def vote(self) -> Vote | None:
        """The weighted vote of the nearest base items, if they have labels."""
        return None if self.neighbor_classes is None else vote(self.squared_distances, self.neighbor_classes)

    @cached_property
    def top_probability(self) -> Floats | None:
        """The classifier's own confidence in its prediction."""
        if self.logits is None:
            return self.stated_confidence
        return np.asarray(expit(from_logits.log_odds(self.logits, self.predicted)))

    @cached_property
    def margin(self) -> Floats | None:
        """The lead of the predicted class's logit over the runner-up's."""
        return None if self.logits is None else from_logits.margin(self.logits, self.predicted)
