"""The linear probe: a classifier on the base set's embeddings, as a second opinion that needs no calibration label."""

import numpy as np
import scipy  # its slow parts load on first use

from ..arrays import Floats, Ints
from .logits import softmax_terms
from .mahalanobis import Gaussians

MAX_CLASSES = 2000
_MAX_ROWS = 20_000
# The variance of the weights' Gaussian prior, for vectors scaled to a total variance of 1.
_WEIGHT_VARIANCE = 30.0
# The fit's budget is not in seconds, so that the result does not depend on the machine.
_MAX_MULTIPLICATIONS = 1e10
_MAX_STEPS = 12
# How far below the best class's logit another can lie, also one that the base set lacks.
# Read when a stored gate decides.
_MAX_LOGIT_GAP = 20


def training_rows(codes: Ints) -> Ints:
    """Sample about 20,000 labeled rows at most, capping the large classes so that the small ones stay complete."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    if len(shuffled) <= _MAX_ROWS:
        return np.sort(shuffled)
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    rank_in_class = np.arange(len(by_class)) - np.searchsorted(codes[by_class], codes[by_class])
    max_rank = np.searchsorted(np.cumsum(np.bincount(rank_in_class)), _MAX_ROWS)
    return np.sort(by_class[rank_in_class <= max_rank])


def fit_probe(vectors: Floats, labels: Ints, gaussians: Gaussians) -> Floats:
    """Fit a multinomial logistic regression. The weights have shape (dimensions + 1, classes), the biases last.

    It starts from the LDA weights. On a very large problem it only rescales those, and skips L-BFGS.
    """
    whitening, means = gaussians.whitening.astype(np.float32), gaussians.means.astype(np.float64)
    start = np.vstack([means.T, -np.square(means).sum(axis=1) / 2])
    fitted = _refine(gaussians.standardize(vectors), labels, whitening, start).astype(np.float32)
    weights = whitening @ fitted[:-1] / np.float32(gaussians.scale)
    return np.vstack([weights, fitted[-1] - gaussians.center @ weights])


def _refine(points: Floats, labels: Ints, whitening: Floats, start: Floats) -> Floats:
    """Improve the `start` weights by L-BFGS in whitened coordinates, where it needs few steps."""
    rows = np.arange(len(points))

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        parameters = flat.reshape(start.shape).astype(np.float32)
        weights = whitening @ parameters[:-1]
        loss, errors = _log_loss(points @ weights + parameters[-1], labels)
        errors[rows, labels] -= 1
        gradient = np.vstack([whitening.T @ (points.T @ errors + weights / _WEIGHT_VARIANCE), errors.sum(axis=0)])
        return loss + float(np.square(weights).sum()) / (2 * _WEIGHT_VARIANCE), gradient.ravel().astype(np.float64)

    # Discriminant analysis is far too sure of itself, so its scale is fitted first, on a sample.
    stride = 1 + len(points) // 1000
    weights = whitening @ start[:-1].astype(np.float32)
    logits = points[::stride] @ weights + start[-1].astype(np.float32)
    penalty = float(np.square(weights).sum()) / (2 * _WEIGHT_VARIANCE * stride)
    scales = (1.5 ** -np.arange(14)).tolist()
    start = start * min(scales, key=lambda by: _log_loss(logits * by, labels[::stride])[0] + penalty * by**2)
    steps = min(_MAX_STEPS, int(_MAX_MULTIPLICATIONS / (2 * len(points) * start.size)))
    if steps < 4:
        return start
    options = {"maxfun": steps - 1, "maxiter": steps, "maxcor": 6}
    found = scipy.optimize.minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(start.shape))


def _log_loss(logits: Floats, labels: Ints) -> tuple[float, Floats]:
    """Compute the summed cross-entropy loss, and the softmax probabilities."""
    top, probabilities = softmax_terms(logits, floor=-30)
    own = (logits[np.arange(len(labels)), labels] - top).sum(dtype=np.float64)
    totals = probabilities.sum(axis=1, keepdims=True)
    probabilities /= totals
    return float(np.log(totals).sum(dtype=np.float64) - own), probabilities


def probe_logits(vectors: Floats, weights: Floats, codes: Ints, classes: int) -> Floats:
    """Apply the probe, with a column for each of `classes` codes. `codes` are the ones that it was fitted on."""
    known = vectors @ weights[:-1] + weights[-1]
    floor = known.max(axis=1, keepdims=True) - _MAX_LOGIT_GAP
    logits = np.repeat(floor, classes, axis=1)
    columns = slice(len(codes)) if codes[-1] == len(codes) - 1 else codes
    logits[:, columns] = np.maximum(known, floor)
    return logits
