"""Familiarity: a p-value for how typical an item is. A gate ranks it by support, which has two parts.

Density notices what falls between the base items. The Mahalanobis distance notices what varies in directions that no
base class does, such as a texture that lies near some photos.
"""

import numpy as np

from ..arrays import Floats
from .evidence import Evidence


def _parts(evidence: Evidence) -> Floats:
    return np.column_stack([evidence.density, -evidence.mahalanobis])


def support_scales(calibration: Evidence) -> Floats:
    """Fit the scales of `support`: a row with the two parts' means, and one with their standard deviations."""
    parts = _parts(calibration)
    deviations = parts.std(axis=0)
    return np.array([parts.mean(axis=0), np.where(deviations > 0, deviations, 1)])


def support(evidence: Evidence, scales: Floats) -> Floats:
    """Average the standardized density and negative Mahalanobis distance. Higher is more familiar."""
    return np.asarray(((_parts(evidence) - scales[0]) / scales[1]).mean(axis=1))


def familiarity(scores: Floats, reference: Floats) -> Floats:
    """Compute the conformal p-value (1 + reference items that score as low or lower) / (1 + reference items).

    `reference` holds the scores of in-distribution items, sorted ascending.
    """
    return (1 + np.searchsorted(reference, scores, side="right")) / (1 + len(reference))
