"""All that is known of some items when their predictions are judged."""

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
    """`distances` and `neighbor_classes` are (items, k), nearest first. What is not known is None."""

    metric: Metric
    distances: Floats
    neighbor_classes: Ints | None = None
    predicted: Ints | None = None
    logits: Floats | None = None
    stated_confidence: Floats | None = None
    # The linear probe's logits. Its first columns are those of `logits`.
    probe: Floats | None = None
    mahalanobis: Floats | None = None
    # What further indexes say of the same items, without the classifier's outputs.
    others: tuple[Evidence, ...] = ()

    def __len__(self) -> int:
        return len(self.distances)

    def take(self, rows: Ints) -> Evidence:
        arrays = {item.name: getattr(self, item.name) for item in fields(self)}
        taken: dict[str, Any] = {name: array[rows] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return replace(self, others=tuple(other.take(rows) for other in self.others), **taken)

    @property
    def views(self) -> tuple[Evidence, ...]:
        """One for each index."""
        return (self, *self.others)

    @cached_property
    def density(self) -> Floats:
        return density(self.distances, DEFAULT_NEIGHBORS, self.metric)

    @cached_property
    def squared_distances(self) -> Floats:
        return squared(self.distances, self.metric)

    @cached_property
    def vote(self) -> Vote | None:
        return None if self.neighbor_classes is None else vote(self.squared_distances, self.neighbor_classes)

    @cached_property
    def top_probability(self) -> Floats | None:
        """The classifier's own confidence in its prediction."""
        if self.logits is None or self.predicted is None:
            return self.stated_confidence
        return np.asarray(expit(from_logits.log_odds(self.logits, self.predicted)))

    @cached_property
    def margin(self) -> Floats | None:
        if self.logits is None or self.predicted is None:
            return None
        return from_logits.margin(self.logits, self.predicted)
