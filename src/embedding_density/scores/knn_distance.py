"""The "density" method, Algorithm 1 of Kazanskii and Kasianov: accept when the N-th neighbor lies within L."""

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..metrics.selective import ncg
from .density import DEFAULT_NEIGHBORS
from .evidence import Evidence, Parameters

DEFAULT_MAX_NEIGHBORS = 100
# The grid of a stored gate's `limits`, so it is read when that gate decides.
_COVERAGES = np.linspace(0, 1, 1001)


def ncg_by_neighbors(distances: Floats, correct: Bools) -> Floats:
    """Compute the NCG of the N-th neighbor's distance for each N from 1 to k.

    The result is empty unless some predictions are right and some wrong.
    """
    if correct.all() or not correct.any():
        return np.empty(0)
    return np.array([ncg(-column, correct) for column in np.ascontiguousarray(distances.T)])


def fit(evidence: Evidence, rows: Ints, correct: Bools, max_neighbors: int) -> Parameters:
    """Choose the N* with the best NCG on `rows`, for each index.

    With several indexes, also record the distance limits L at which each reaches every coverage.
    """
    gains = [ncg_by_neighbors(view.distances[rows, :max_neighbors], correct) for view in evidence.views]
    best = [each.argmax() + 1 if len(each) else min(DEFAULT_NEIGHBORS, max_neighbors) for each in gains]
    parameters = {"neighbors": np.array(best, float), "ncg_by_neighbors": gains[0]}
    if evidence.others:
        parameters["limits"] = np.quantile(_nth_distances(evidence, parameters), _COVERAGES, axis=1).T.copy()
    return parameters


def _nth_distances(evidence: Evidence, parameters: Parameters) -> Floats:
    """Get the distance to the N*-th neighbor, in the shape (indexes, items)."""
    columns = zip(evidence.views, parameters["neighbors"], strict=True)
    return np.array([view.distances[:, int(neighbors) - 1] for view, neighbors in columns], np.float64)


def score(evidence: Evidence, parameters: Parameters) -> Floats:
    """Score each item by minus the distance to its N*-th neighbor.

    With several indexes it is the paper's greedy ensemble: each is set to the same coverage and takes what the earlier
    ones left, so an item is accepted if any of them accepts it, whatever their order. The score is then 1 minus the
    lowest such coverage.
    """
    distances = _nth_distances(evidence, parameters)
    if not evidence.others:
        return np.asarray(-distances[0])
    pairs = zip(distances, parameters["limits"], strict=True)
    return np.asarray(1 - np.min([np.interp(own, limits, _COVERAGES, right=2) for own, limits in pairs], axis=0))
