"""Scores from a classifier's logits: softmax log-odds, margin and energy. Higher is more confident."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Floats, Ints

# The classifier's weight beside a probe's, chosen on the validation splits of the suites in benchmarks/.
# Read when a stored gate decides.
CLASSIFIER_IN_JOINT = 0.8


def _gaps(logits: Floats, predicted: Ints) -> Floats:
    """Subtract the predicted class's logit from the others, and mask its own with minus infinity."""
    rows = np.arange(len(logits))
    gaps = logits - logits[rows, predicted, None]
    gaps[rows, predicted] = -np.inf
    return gaps


def softmax_terms(values: Floats, floor: float) -> tuple[Floats, Floats]:
    """Compute each row's maximum, and exp(values - maximum).

    Exponents are raised to `floor`, since lower ones would only make slow denormal numbers.
    """
    top = values.max(axis=1)
    terms = values - top[:, None]
    return top, np.exp(np.maximum(terms, floor, out=terms), out=terms)


def _log_sum_exp(values: Floats) -> Floats:
    top, terms = softmax_terms(values, floor=-80)
    return top + np.log(terms.sum(axis=1, dtype=np.float64))


def log_softmax(logits: Floats) -> Floats:
    """Normalize logits to log-probabilities, in their own precision."""
    return logits - _log_sum_exp(logits).astype(logits.dtype)[:, None]


def log_odds(logits: Floats, predicted: Ints, scale: float = 1.0) -> Floats:
    """Compute the log-odds of the predicted class's softmax probability, which unlike it never round to a tie."""
    return -_log_sum_exp(_gaps(logits, predicted) * scale)


def margin(logits: Floats, predicted: Ints) -> Floats:
    """Compute the lead of the predicted class's logit over the runner-up's."""
    return -_gaps(logits, predicted).max(axis=1).astype(np.float64)


def negative_energy(logits: Floats, temperature: float = 1.0) -> Floats:
    """Compute minus the energy score of Liu et al.: T log sum exp(logits / T)."""
    return temperature * _log_sum_exp(logits / temperature)


def joint(logits: Floats, weighted_probes: Iterable[tuple[float, Floats]], scale: float = 1.0) -> Floats:
    """Add weighted probe logits to the classifier's: a product of experts over the classifier's classes."""
    product = logits * (CLASSIFIER_IN_JOINT * scale)
    for weight, probe in weighted_probes:
        product += weight * probe[:, : product.shape[1]]
    return product
