"""Exact search by every distance, in NumPy. For a small job, it is done before torch would be imported."""

import numpy as np

from ..arrays import Floats, Ints
from ..scores.distance import Metric
from .distances import CANCELLED, Nearest, as_points, from_differences, rounded, squared_lengths

_ROWS_AT_ONCE, _QUERIES_AT_ONCE = 1024, 256
_UNDERFLOW = np.finfo(np.float32).tiny


def nearest(stored: Floats, metric: Metric, queries: Floats, k: int) -> Nearest:
    best, step = np.full((len(queries), k), np.iinfo(np.int64).max), max(_ROWS_AT_ONCE, k)
    for first in range(0, len(stored), step):
        block = _Block(stored[first : first + step], metric)
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            keys = np.hstack([best[part], _sort_keys(block.squared_distances(queries[part], k), first)])
            keys.partition(k - 1, axis=1)
            best[part] = keys[:, :k]
    best.sort(axis=1)
    return Nearest((best >> 32).astype(np.int32).view(np.float32), best & 0xFFFFFFFF)


def _sort_keys(squared: Floats, first_row: int) -> Ints:
    """Floats that are not negative sort as their bits do, and the row after those breaks ties."""
    keys = np.left_shift(rounded(squared).view(np.int32), 32, dtype=np.int64)
    keys |= np.arange(first_row, first_row + squared.shape[1])
    return keys


class _Block:
    def __init__(self, stored: Floats, metric: Metric) -> None:
        self._stored, self._metric, self._points = stored, metric, as_points(stored, metric)
        # Products lose fewer digits near the origin.
        self._center = self._points.mean(axis=0)
        self._points -= self._center
        self._lengths = squared_lengths(self._points)

    def squared_distances(self, queries: Floats, k: int) -> Floats:
        """Those that are not among a query's k nearest here may have lost digits."""
        centered = queries - self._center
        both_lengths = squared_lengths(centered)[:, None] + self._lengths
        squared = -2 * centered @ self._points.T
        squared += both_lengths
        is_close = squared <= CANCELLED * both_lengths
        if k < len(self._points) and np.count_nonzero(is_close) > k * len(queries):
            kth = np.partition(squared, k - 1, axis=1)[:, k - 1 : k]
            is_close &= squared <= kth * (1 + 1e-6) + 1e-12 * both_lengths.max(axis=1, keepdims=True) + _UNDERFLOW
        query, row = np.divmod(np.flatnonzero(is_close), len(self._points))
        squared[query, row] = from_differences(self._stored, self._metric, queries, query, row)
        return np.asarray(squared)
