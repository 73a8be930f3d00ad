"""A linear classifier on the base set's embeddings: a second opinion that costs no calibration label."""

import numpy as np
import scipy  # its slow parts load on first use

from ..arrays import Floats, Ints
from .mahalanobis import Gaussians

MAX_CLASSES = 2000
_MOST_ROWS = 20_000
# For vectors scaled to a total variance of 1.
_WEIGHT_VARIANCE = 30.0
# In multiplications, not seconds, so that the result does not depend on the machine.
_BUDGET = 1e10
_MOST_STEPS = 12
# How far below the best class's logit another can lie, also one that the base set lacks.
_DEEPEST = 20


def training_rows(codes: Ints) -> Ints:
    """A bounded sample of the labeled rows that keeps all of the small classes."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    if len(shuffled) <= _MOST_ROWS:
        return np.sort(shuffled)
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    place_in_class = np.arange(len(by_class)) - np.searchsorted(codes[by_class], codes[by_class])
    deepest = np.searchsorted(np.cumsum(np.bincount(place_in_class)), _MOST_ROWS)
    return np.sort(by_class[place_in_class <= deepest])


def fit_probe(vectors: Floats, labels: Ints, gaussians: Gaussians) -> Floats:
    """Multinomial logistic regression: (dimensions + 1, classes) weights, the biases last.

    It starts from the Gaussians' own discriminant, which is all that a very large problem gets.
    """
    whitening, means = gaussians.whitening.astype(np.float32), gaussians.means.astype(np.float64)
    start = np.vstack([means.T, -np.square(means).sum(axis=1) / 2])
    fitted = _refine(gaussians.standardize(vectors), labels, whitening, start).astype(np.float32)
    weights = whitening @ fitted[:-1] / np.float32(gaussians.scale)
    return np.vstack([weights, fitted[-1] - gaussians.center @ weights])


def _refine(points: Floats, labels: Ints, whitening: Floats, start: Floats) -> Floats:
    """L-BFGS in whitened coordinates, where it needs few steps."""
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
    steps = min(_MOST_STEPS, int(_BUDGET / (2 * len(points) * start.size)))
    if steps < 4:
        return start
    options = {"maxfun": steps - 1, "maxiter": steps, "maxcor": 6}
    found = scipy.optimize.minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(start.shape))


def _log_loss(logits: Floats, labels: Ints) -> tuple[float, Floats]:
    """The summed loss, and the probabilities, which take the place of `logits`."""
    logits -= logits.max(axis=1, keepdims=True)
    own = logits[np.arange(len(labels)), labels].sum(dtype=np.float64)
    chances = np.exp(np.maximum(logits, -30, out=logits), out=logits)
    totals = chances.sum(axis=1, keepdims=True)
    chances /= totals
    return float(np.log(totals).sum(dtype=np.float64) - own), chances


def probe_logits(vectors: Floats, weights: Floats, codes: Ints, classes: int) -> Floats:
    """One column for each of `classes` codes."""
    known = vectors @ weights[:-1] + weights[-1]
    floor = known.max(axis=1, keepdims=True) - _DEEPEST
    logits = np.repeat(floor, classes, axis=1)
    columns = slice(len(codes)) if codes[-1] == len(codes) - 1 else codes
    logits[:, columns] = np.maximum(known, floor)
    return logits
