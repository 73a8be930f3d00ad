"""Scores from the distances to the nearest base items alone."""

from typing import Literal

import numpy as np

from ..arrays import Floats

type Metric = Literal["cosine", "euclidean"]
DEFAULT_NEIGHBORS = 10


def density(distances: Floats, neighbors: int, metric: Metric) -> Floats:
    """Mean cosine similarity to the nearest base items, or minus their mean Euclidean distance.

    `distances` has shape (queries, k), nearest first, with k >= neighbors.
    """
    mean = distances[:, :neighbors].mean(axis=1, dtype=np.float64)
    return 1 - mean if metric == "cosine" else -mean


def familiarity(scores: Floats, reference: Floats) -> Floats:
    """The p-value (1 + reference items at least as far out) / (1 + reference items).

    `reference` holds the scores of ordinary items, sorted ascending; lower is further out.
    """
    return (1 + np.searchsorted(reference, scores, side="right")) / (1 + len(reference))


def squared(distances: Floats, metric: Metric) -> Floats:
    """Squared Euclidean distances; for cosine, those between the unit vectors."""
    return 2 * distances if metric == "cosine" else np.square(distances)


def unsquared(squares: float, metric: Metric) -> float:
    return squares / 2 if metric == "cosine" else float(squares**0.5)
