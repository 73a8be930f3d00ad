"""The two distance metrics, and converting their distances to squared Euclidean ones and back."""

from typing import Literal

import numpy as np

from ..arrays import Floats

type Metric = Literal["cosine", "euclidean"]


def squared(distances: Floats, metric: Metric) -> Floats:
    """Convert distances to squared Euclidean ones; for cosine, those between the unit vectors."""
    return 2 * distances if metric == "cosine" else np.square(distances)


def unsquared(squares: float, metric: Metric) -> float:
    """Convert a squared Euclidean distance back to the metric's own."""
    return squares / 2 if metric == "cosine" else float(squares**0.5)
