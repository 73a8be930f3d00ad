"""Tracking the base rows that may still be among each query's k nearest, during a scan at low precision."""

import numpy as np

from ..arrays import Floats, Ints
from .sort_keys import pack, unpack


class Candidates:
    """A list of (query, row, score) candidates, and for each query a floor: the score that a candidate needs.

    Higher scores are nearer, and each may be off by its query's `bound`. `crowded` is set when pruning leaves too many,
    as in a tight cluster.
    """

    def __init__(self, k: int, bound: Floats) -> None:
        self.k = k
        self.crowded = False
        self._bound = bound
        self._floors = np.full(len(bound), -np.inf)
        self._parts: list[tuple[Ints, Ints, Floats]] = []
        self._held = 0
        self._prune_at = 2 * k * len(bound)

    def floors_as(self, dtype: type[np.floating]) -> Floats:
        """Give each query's floor in this type, rounded down."""
        return np.nextafter(self._floors.astype(dtype), dtype(-np.inf))

    def raise_floors(self, reached_by_k_rows: Floats) -> None:
        """Raise each query's floor, given a score that k rows are known to reach. Both scores may be off."""
        self._floors = np.maximum(self._floors, reached_by_k_rows - 2 * self._bound)

    def add(self, query: Ints, row: Ints, score: Floats) -> None:
        """Add candidates, and prune once many have piled up."""
        self._parts.append((query, row, score))
        self._held += len(query)
        if self._held > self._prune_at:
            self.prune()

    def prune(self) -> None:
        """Raise each query's floor by its k-th best score so far, and drop the candidates below it."""
        query, _, score = self._merged()
        if self._held > self.k * len(self._bound):
            # Rounding the scores down for the sort keeps the floors on the safe side.
            lowered = np.nextafter(score.astype(np.float32), np.float32(-np.inf))
            keys = np.sort(pack(query, _to_ordered_bits(-lowered)))
            _, kth_best = unpack(keys[self._starts(query) + self.k - 1])
            self.raise_floors(-_from_ordered_bits(kth_best).astype(np.float64))
            self._keep(np.flatnonzero(score >= self._floors[query]))
        self._prune_at = self._held + self.k * len(self._bound)
        self.crowded = self._held > (8 * self.k + 512) * len(self._bound) + 4096

    def pairs(self) -> tuple[Ints, Ints]:
        """Give each candidate's query and row."""
        query, row, _ = self._merged()
        return query, row

    def settle(self, distances: Floats) -> tuple[Floats, Ints]:
        """Keep each query's k nearest by their true `distances`, and return those with their rows.

        `distances` is in the order of `pairs`. Ties go to the lower row.
        """
        query, row, _ = self._merged()
        keys = pack(query, _to_ordered_bits(distances))
        order = np.argsort(keys)
        if (np.diff(keys[order]) == 0).any():
            ranks = np.append(0, np.cumsum(np.diff(keys[order]) != 0))
            order = order[np.argsort(ranks * (int(row.max()) + 1 + self.k) + row[order], kind="stable")]
        nearest = order[self._starts(query)[:, None] + np.arange(self.k)]
        self._keep(nearest.ravel())
        return distances[nearest], row[nearest]

    def _merged(self) -> tuple[Ints, Ints, Floats]:
        """Concatenate the candidates into one array each of queries, rows and scores."""
        if len(self._parts) > 1:
            query, row, score = map(np.concatenate, zip(*self._parts, strict=True))
            self._parts = [(query, row, score)]
        return self._parts[0]

    def _keep(self, kept: Ints) -> None:
        query, row, score = self._merged()
        self._parts, self._held = [(query[kept], row[kept], score[kept])], len(kept)

    def _starts(self, query: Ints) -> Ints:
        """Find where each query's candidates begin, once they are sorted by query."""
        counts = np.bincount(query, minlength=len(self._bound))
        return np.cumsum(counts) - counts


def _to_ordered_bits(values: Floats) -> Ints:
    """Map float32 values of either sign to unsigned 32-bit numbers that sort in the same order."""
    bits = values.view(np.int32).astype(np.int64)
    return np.where(bits < 0, ~bits, bits + (1 << 31))


def _from_ordered_bits(bits: Ints) -> Floats:
    return np.where(bits < 1 << 31, ~bits, bits - (1 << 31)).astype(np.int32).view(np.float32)
