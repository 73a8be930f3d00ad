"""What a distance is: worked out in float64, and rounded to float32. So every way of searching gives the same one."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..scores.distance import Metric

# Under this share of the two squared lengths, a squared distance from a product has too few digits left.
CANCELLATION_THRESHOLD = 1e-3
_VALUES_PER_BATCH = 1 << 16


class Nearest(NamedTuple):
    squared_distances: Floats
    rows: Ints


def as_distances(nearest: Nearest, metric: Metric) -> tuple[Floats, Ints]:
    squared, rows = nearest
    return squared / 2 if metric == "cosine" else np.sqrt(squared), rows


def rounded(squared: Floats) -> Floats:
    """Vectors with few digits often give a value halfway between two float32 numbers. The nudge settles its side."""
    return (squared * (1 + 3e-11)).astype(np.float32)


def squared_lengths(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def as_points(stored: Floats, metric: Metric) -> Floats:
    """In float64. For cosine, of unit length again."""
    points = stored.astype(np.float64)
    if metric == "cosine":
        points /= np.sqrt(squared_lengths(points))[:, None]
    return points


def from_differences(stored: Floats, metric: Metric, queries: Floats, query: Ints, row: Ints) -> Floats:
    """The squared distance of each pair, slowly and with all its digits."""
    squared, step = np.empty(len(row)), max(1, _VALUES_PER_BATCH // stored.shape[1])
    for start in range(0, len(row), step):
        part = slice(start, start + step)
        squared[part] = squared_lengths(as_points(stored[row[part]], metric) - queries[query[part]])
    return squared
