"""The density score: how close an item lies to its nearest base items."""

import numpy as np

from ..arrays import Floats
from .distance import Metric

# Read when a stored gate decides: changing it changes that gate's decisions.
DEFAULT_NEIGHBORS = 10


def density(distances: Floats, neighbors: int, metric: Metric) -> Floats:
    """Compute the mean cosine similarity to the nearest base items, or minus their mean Euclidean distance.

    `distances` has shape (queries, k), nearest first, with k >= neighbors.
    """
    mean = distances[:, :neighbors].mean(axis=1, dtype=np.float64)
    return 1 - mean if metric == "cosine" else -mean
