"""Brute-force exact search in NumPy, for a job so small that it finishes before torch would be imported."""

import numpy as np

from ..arrays import Floats
from ..scores.distance import Metric
from .distances import CANCELLATION_THRESHOLD, Nearest, as_points, from_differences, rounded, squared_lengths
from .sort_keys import pack, unpack

_ROW_BATCH_SIZE, _QUERY_BATCH_SIZE = 1024, 256
_UNDERFLOW = np.finfo(np.float32).tiny


def nearest(stored: Floats, metric: Metric, queries: Floats, k: int) -> Nearest:
    """Find each query's `k` nearest rows, by computing every distance, a block at a time."""
    best, step = np.full((len(queries), k), np.iinfo(np.int64).max), max(_ROW_BATCH_SIZE, k)
    for first in range(0, len(stored), step):
        block = _Block(stored[first : first + step], metric)
        for start in range(0, len(queries), _QUERY_BATCH_SIZE):
            part = slice(start, start + _QUERY_BATCH_SIZE)
            # Floats that are not negative sort as their bits do, and the row breaks ties.
            bits = rounded(block.squared_distances(queries[part], k)).view(np.int32)
            keys = np.hstack([best[part], pack(bits, np.arange(first, first + bits.shape[1]))])
            keys.partition(k - 1, axis=1)
            best[part] = keys[:, :k]
    best.sort(axis=1)
    best_bits, rows = unpack(best)
    return Nearest(best_bits.astype(np.int32).view(np.float32), rows)


class _Block:
    """Some base rows in float64, centered on their mean."""

    def __init__(self, stored: Floats, metric: Metric) -> None:
        self._stored, self._metric, self._points = stored, metric, as_points(stored, metric)
        # Products lose fewer digits near the origin.
        self._center = self._points.mean(axis=0)
        self._points -= self._center
        self._lengths = squared_lengths(self._points)

    def squared_distances(self, queries: Floats, k: int) -> Floats:
        """Compute the (queries, rows) squared distances. Those past a query's `k` nearest may have lost digits."""
        centered = queries - self._center
        both_lengths = squared_lengths(centered)[:, None] + self._lengths
        squared = -2 * centered @ self._points.T
        squared += both_lengths
        is_close = squared <= CANCELLATION_THRESHOLD * both_lengths
        if k < len(self._points) and np.count_nonzero(is_close) > k * len(queries):
            kth = np.partition(squared, k - 1, axis=1)[:, k - 1 : k]
            is_close &= squared <= kth * (1 + 1e-6) + 1e-12 * both_lengths.max(axis=1, keepdims=True) + _UNDERFLOW
        query, row = np.divmod(np.flatnonzero(is_close), len(self._points))
        squared[query, row] = from_differences(self._stored, self._metric, queries, query, row)
        return np.asarray(squared)
