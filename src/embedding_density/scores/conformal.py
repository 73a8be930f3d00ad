"""Conformal prediction sets: the least ambiguous classifier (LAC) of Sadinle et al., which always lists a class."""

import math

import numpy as np

from ..arrays import Floats, Ints

CANDIDATE_LEVEL = 0.95
# Read when a stored gate decides.
MAX_CANDIDATES = 100


def fit_cutoff(log_probabilities: Floats, true: Ints, effective_size: float) -> float | None:
    """Find the highest log-probability down to which the sets hold the true class for 95% of new items.

    It is None if even sets of `MAX_CANDIDATES` classes would not.
    """
    own = log_probabilities[np.arange(len(true)), true]
    # Ties are ranked by their code, as `prediction_sets` ranks them.
    is_before = np.arange(log_probabilities.shape[1]) < true[:, None]
    rank = np.where(is_before, log_probabilities >= own[:, None], log_probabilities > own[:, None]).sum(axis=1)
    scores = np.sort(np.select([rank == 0, rank < MAX_CANDIDATES], [1.0, own], -np.inf))[::-1]
    needed = math.ceil(round(CANDIDATE_LEVEL * (1 + 1 / max(effective_size, 1)) * len(true), 9))
    if 0 < needed <= len(true) and np.isfinite(scores[needed - 1]):
        return float(scores[needed - 1])
    return float(np.finfo(np.float32).min) if log_probabilities.shape[1] <= MAX_CANDIDATES else None


def prediction_sets(log_probabilities: Floats, cutoff: float | None) -> tuple[Ints, Ints]:
    """List each item's classes down to the cutoff, likeliest first: all lists' codes in a row, and their lengths."""
    is_listed = log_probabilities >= (1.0 if cutoff is None else cutoff)
    is_listed[np.arange(len(is_listed)), log_probabilities.argmax(axis=1)] = True
    rows, codes = np.nonzero(is_listed)
    codes, sizes = codes[np.lexsort((-log_probabilities[rows, codes], rows))], np.bincount(rows)
    rank = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[rows]
    return codes[rank < MAX_CANDIDATES], np.minimum(sizes, MAX_CANDIDATES)
