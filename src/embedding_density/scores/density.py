"""Scores from the distances to the nearest base items alone."""

import numpy as np

from ..arrays import Floats
from .distance import Metric

DEFAULT_NEIGHBORS = 10


def density(distances: Floats, neighbors: int, metric: Metric) -> Floats:
    """Mean cosine similarity to the nearest base items, or minus their mean Euclidean distance.

    `distances` has shape (queries, k), nearest first, with k >= neighbors.
    """
    mean = distances[:, :neighbors].mean(axis=1, dtype=np.float64)
    return 1 - mean if metric == "cosine" else -mean
