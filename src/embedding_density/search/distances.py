"""Computing distances in float64 and rounding them to float32, so that all exact searches give the same ones."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..scores.distance import Metric

# A squared distance that comes from a dot product has lost too many digits if it is under this fraction of the
# two squared lengths. It is then computed from differences.
CANCELLATION_THRESHOLD = 1e-3
_VALUES_PER_BATCH = 1 << 16


class Nearest(NamedTuple):
    """The k nearest rows of each query, with their squared Euclidean distances."""

    squared_distances: Floats
    rows: Ints


def as_distances(nearest: Nearest, metric: Metric) -> tuple[Floats, Ints]:
    """Convert squared Euclidean distances to the metric's own, and return them with the rows."""
    squared, rows = nearest
    return squared / 2 if metric == "cosine" else np.sqrt(squared), rows


def rounded(squared: Floats) -> Floats:
    """Round squared distances to float32, nudged up so that every search rounds a halfway value the same way.

    Vectors with few digits often give a value halfway between two float32 numbers.
    """
    return (squared * (1 + 3e-11)).astype(np.float32)


def squared_lengths(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def as_points(stored: Floats, metric: Metric) -> Floats:
    """Convert stored vectors to float64 and, for cosine, normalize them again."""
    points = stored.astype(np.float64)
    if metric == "cosine":
        points /= np.sqrt(squared_lengths(points))[:, None]
    return points


def from_differences(stored: Floats, metric: Metric, queries: Floats, query: Ints, row: Ints) -> Floats:
    """Compute the squared distance of each (query, row) pair by subtraction: slow, but with no cancellation."""
    squared, step = np.empty(len(row)), max(1, _VALUES_PER_BATCH // stored.shape[1])
    for start in range(0, len(row), step):
        part = slice(start, start + step)
        squared[part] = squared_lengths(as_points(stored[row[part]], metric) - queries[query[part]])
    return squared
