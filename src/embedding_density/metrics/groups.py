"""Groups of dependent rows, and how many independent rows they are worth."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Groups:
    """Assigns each row to a group. Groups are the independent units of every test and interval.

    A row's weight is how much it adds to its group's size: 1, or less for an exact copy of a popular item.
    """

    codes: Ints
    weights: Floats

    @classmethod
    def from_keys(cls, keys: Ints, weights: Floats | None = None) -> Groups:
        """Put the rows with equal keys in one group. Groups are numbered in the order of their first rows."""
        _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
        return cls(np.argsort(np.argsort(first_rows))[codes], np.ones(len(keys)) if weights is None else weights)

    @classmethod
    def independent(cls, rows: int) -> Groups:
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
        return Groups.from_keys(self.codes[rows], self.weights[rows])

    def effective_size(self, rows: Ints | Bools | slice = slice(None)) -> float:
        """Compute Kish's effective sample size of some rows, as if those of one group were all right or all wrong."""
        sizes = _running_effective_sizes(self.codes[rows], self.weights[rows])
        return float(sizes[-1]) if len(sizes) else 0.0

    def effective_counts(self, hits: Bools, rows: Ints | Bools | slice = slice(None)) -> tuple[float, float]:
        """Count the hits among some rows, and those rows, both scaled to their effective size (Korn and Graubard)."""
        among, size = hits[rows], self.effective_size(rows)
        return (float(among.sum()) * (size / len(among)) if len(among) else 0.0), size

    def running_effective_sizes(self, order: Ints) -> Floats:
        """Compute the effective sample size of the first 1, 2, 3... rows of `order`."""
        return _running_effective_sizes(self.codes[order], self.weights[order])

    def sample(self, rows_per_group: int, random: np.random.Generator) -> Ints:
        """Draw rows of every group, in the shape (groups, rows_per_group). A smaller group repeats its rows."""
        sizes = self.sizes
        shuffled = np.lexsort((random.random(len(self.codes)), self.codes))
        return shuffled[(np.cumsum(sizes) - sizes)[:, None] + np.arange(rows_per_group) % sizes[:, None]]


def _running_effective_sizes(codes: Ints, weights: Floats) -> Floats:
    """Rows squared, over the sum of each group's rows times its weight."""
    by_group = np.argsort(codes, kind="stable")
    weights, starts = weights[by_group], np.searchsorted(codes[by_group], codes[by_group])
    totals = np.cumsum(weights)
    weight_so_far, earlier_rows = totals - (totals - weights)[starts], np.arange(len(codes)) - starts
    increments = np.empty(len(codes))
    increments[by_group] = weight_so_far + earlier_rows * weights
    rows = np.arange(1.0, len(codes) + 1)
    return rows * (rows / np.cumsum(increments))
