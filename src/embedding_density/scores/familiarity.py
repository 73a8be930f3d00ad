"""What a gate's familiarity ranks by: how well the base set supports an embedding.

Density notices what falls between the base items. The Mahalanobis distance notices what varies in
directions that no base class does, such as a texture that lies near some photos.
"""

import numpy as np

from ..arrays import Floats
from .evidence import Evidence


def _parts(evidence: Evidence) -> Floats:
    assert evidence.mahalanobis is not None
    return np.column_stack([evidence.density, -evidence.mahalanobis])


def support_scales(calibration: Evidence) -> Floats:
    """The two parts' means, and their standard deviations."""
    parts = _parts(calibration)
    deviations = parts.std(axis=0)
    return np.array([parts.mean(axis=0), np.where(deviations > 0, deviations, 1)])


def support(evidence: Evidence, scales: Floats) -> Floats:
    """The mean of the two parts, each standardized. Higher is more familiar."""
    return np.asarray(((_parts(evidence) - scales[0]) / scales[1]).mean(axis=1))


def familiarity(scores: Floats, reference: Floats) -> Floats:
    """The p-value (1 + reference items at least as far out) / (1 + reference items).

    `reference` holds the scores of ordinary items, sorted ascending; lower is further out.
    """
    return (1 + np.searchsorted(reference, scores, side="right")) / (1 + len(reference))
