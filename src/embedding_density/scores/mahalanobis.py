"""The Mahalanobis distance to class-conditional Gaussians with one shared covariance (Lee et al.).

On unit vectors, as a cosine index holds them, it is Mahalanobis++ (Mueller and Hein).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ..arrays import Floats, Ints

# The fraction of the mean within-class variance that is added to the covariance's diagonal.
_SHRINKAGE = 0.1


@dataclass(frozen=True)
class Gaussians:
    """Fitted class Gaussians. A gate stores them under these field names.

    `(x - center) / scale` has a total variance of 1; times `whitening`, it lies around one of `means`.
    """

    center: Floats
    scale: Floats
    whitening: Floats
    means: Floats

    def standardize(self, vectors: Floats) -> Floats:
        return (vectors - self.center) / np.float32(self.scale)

    def distance(self, vectors: Floats) -> Floats:
        """Compute each vector's Mahalanobis distance to the nearest class mean."""
        whitening, offsets = self._operands
        points = self.standardize(vectors) @ whitening
        nearest = (points @ self.means.T - offsets).argmax(axis=1)
        points -= self.means[nearest]
        return np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64))

    @cached_property
    def _operands(self) -> tuple[Floats, Floats]:
        """The whitening in float32, and half of each mean's squared length. They cost more than one item's distance."""
        return self.whitening.astype(np.float32), np.square(self.means).sum(axis=1) / 2


def fit_gaussians(vectors: Floats, labels: Ints, shrinkage: float = _SHRINKAGE) -> Gaussians:
    """Fit a mean for each class and one shrunk covariance. `labels` number the classes from 0, with no gaps."""
    center = vectors.mean(axis=0)
    points = vectors - center
    scale = float(np.sqrt(np.einsum("ij,ij->", points, points, dtype=np.float64) / len(points))) or 1.0
    points /= scale
    sizes = np.bincount(labels)
    members = scipy.sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))
    means = (members @ points).astype(np.float64) / sizes[:, None]
    within = (points.T @ points - (means.T * sizes) @ means) / len(points)
    # The floor keeps classes of one item, or of identical ones, from looking infinitely tight.
    ridge = shrinkage * max(np.trace(within), 0.05) / len(within) + 1e-6
    root = scipy.linalg.cholesky(within + ridge * np.eye(len(within)), lower=True)
    # Rounded before the means are taken through it, since a gate stores it in half precision.
    whitening = scipy.linalg.solve_triangular(root, np.eye(len(root)), lower=True).T.astype(np.float16)
    return Gaussians(center, np.array(scale), whitening, means.astype(np.float32) @ whitening.astype(np.float32))
