"""The two distance metrics, and converting their distances to squared Euclidean ones and back."""

from typing import Literal

import numpy as np

from ..arrays import Floats

type Metric = Literal["cosine", "euclidean"]


def squared(distances: Floats, metric: Metric) -> Floats:
    """Squared Euclidean distances; for cosine, those between the unit vectors."""
    return 2 * distances if metric == "cosine" else np.square(distances)


def unsquared(squares: float, metric: Metric) -> float:
    return squares / 2 if metric == "cosine" else float(squares**0.5)
