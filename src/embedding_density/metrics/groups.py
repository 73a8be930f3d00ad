"""Groups of dependent rows, such as one patient's images, and their effective sample size."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Groups:
    """Assigns each row to a group. Groups are the independent units of every test and interval.

    A row's weight is how much it adds to its group's size: 1, or less for an exact copy of a popular item.
    `correlation` is what is assumed of the outcomes within a group, until they show otherwise.
    """

    codes: Ints
    weights: Floats
    correlation: float = 1.0

    @classmethod
    def from_keys(cls, keys: Ints, weights: Floats | None = None) -> Groups:
        """Put the rows with equal keys in one group. Groups are numbered in the order of their first rows."""
        _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
        return cls(np.argsort(np.argsort(first_rows))[codes], np.ones(len(keys)) if weights is None else weights)

    @classmethod
    def independent(cls, rows: int) -> Groups:
        """Put each of `rows` rows in a group of its own."""
        return cls(np.arange(rows), np.ones(rows))

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @property
    def count(self) -> int:
        return int(self.codes.max(initial=-1)) + 1

    @property
    def first_rows(self) -> Ints:
        return np.unique(self.codes, return_index=True)[1]

    def take(self, rows: Ints | Bools) -> Groups:
        """Select some rows, and renumber their groups."""
        return replace(Groups.from_keys(self.codes[rows], self.weights[rows]), correlation=self.correlation)

    def with_correlation_of(self, events: Bools) -> Groups:
        """Copy the groups, with the intra-group correlation estimated from a binary outcome for each row."""
        measured, assumed = (
            len(events) / self.effective_counts(each)[1] - 1 for each in (events, np.zeros_like(events))
        )
        return replace(self, correlation=self.correlation * measured / assumed) if assumed else self

    def effective_size(self, rows: Ints | Bools | slice = slice(None)) -> float:
        """Compute Kish's effective sample size of some rows, at the assumed correlation."""
        return self.effective_counts(np.zeros(len(self.codes), bool), rows)[1]

    def effective_counts(self, events: Bools, rows: Ints | Bools | slice = slice(None)) -> tuple[float, float]:
        """Count the events among some rows, and those rows, both divided by the design effect (Korn and Graubard)."""
        found, sizes = self.running_effective_counts(events, rows)
        return (float(found[-1]), float(sizes[-1])) if len(sizes) else (0.0, 0.0)

    def running_effective_counts(self, events: Bools, order: Ints | Bools | slice) -> tuple[Floats, Floats]:
        """Compute the effective number of events and the effective sample size for each prefix of `order`.

        The design effect is the mean number of events in an event's group, smoothed by one pseudo-group, since a sample
        may just have missed a bad group. It lies between 1 and the size-weighted mean group size.
        """
        group_size = np.bincount(self.codes, self.weights)[self.codes]
        codes, weights, event = self.codes[order], self.weights[order], events[order].astype(float)
        # An event in a small group says little about the large ones.
        evidence = event * np.minimum(group_size[order] / group_size.sum() * len(group_size), 1)
        rows = np.arange(1.0, len(codes) + 1)
        size = _running_products(codes, np.ones(len(codes)), weights) / rows
        missed = 1 + (size - 1) * self.correlation
        effect = (_running_products(codes, evidence, event * weights) + missed**2) / (np.cumsum(evidence) + missed)
        effect = np.clip(effect, 1, size)
        return np.cumsum(event) / effect, rows / effect

    def sample(self, rows_per_group: int, random: np.random.Generator) -> Ints:
        """Draw rows of every group, in the shape (groups, rows_per_group). A smaller group repeats its rows."""
        sizes = self.sizes
        shuffled = np.lexsort((random.random(len(self.codes)), self.codes))
        return shuffled[(np.cumsum(sizes) - sizes)[:, None] + np.arange(rows_per_group) % sizes[:, None]]


def _running_products(codes: Ints, first: Floats, second: Floats) -> Floats:
    """Multiply each group's sums of two columns, and add those up, for the first 1, 2, 3... rows."""
    by_group = np.argsort(codes, kind="stable")
    values = np.stack([first, second])[:, by_group]
    before = np.cumsum(values, axis=1) - values
    before -= before[:, np.searchsorted(codes[by_group], codes[by_group])]
    increments = np.empty(len(codes))
    increments[by_group] = (before + values).prod(axis=0) - before.prod(axis=0)
    return np.cumsum(increments)
