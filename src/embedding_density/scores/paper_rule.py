"""Algorithm 1 of Kazanskii and Kasianov: accept when the N-th neighbor lies within L."""

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..metrics.selective import ncg
from .density import DEFAULT_NEIGHBORS
from .evidence import Evidence, Parameters

DEFAULT_MAX_NEIGHBORS = 100


def ncg_by_neighbors(distances: Floats, correct: Bools) -> Floats:
    """The NCG for each N from 1 to k. Empty unless some predictions are right and some wrong."""
    if correct.all() or not correct.any():
        return np.empty(0)
    return np.array([ncg(-column, correct) for column in np.ascontiguousarray(distances.T)])


def fit(evidence: Evidence, rows: Ints, correct: Bools, max_neighbors: int) -> Parameters:
    gains = ncg_by_neighbors(evidence.distances[rows, :max_neighbors], correct)
    best = gains.argmax() + 1 if len(gains) else min(DEFAULT_NEIGHBORS, max_neighbors)
    return {"neighbors": np.array(float(best)), "ncg_by_neighbors": gains}


def score(evidence: Evidence, parameters: Parameters) -> Floats:
    return -evidence.distances[:, int(parameters["neighbors"]) - 1].astype(np.float64)
