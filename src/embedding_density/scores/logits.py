"""Scores from a classifier's logits, for the class in `predicted`. Higher is more confident."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Floats, Ints

# The classifier's weight beside a probe's, chosen on the validation splits of the suites in benchmarks/.
CLASSIFIER_IN_JOINT = 0.8


def _gaps(logits: Floats, predicted: Ints) -> Floats:
    """How far each other class's logit lies above the predicted one's."""
    rows = np.arange(len(logits))
    gaps = logits - logits[rows, predicted, None]
    gaps[rows, predicted] = -np.inf
    return gaps


def _log_sum_exp(values: Floats) -> Floats:
    top = values.max(axis=1)
    # Far below the top, exp would only make slow denormal numbers.
    return top + np.log(np.exp(np.maximum(values - top[:, None], -80)).sum(axis=1, dtype=np.float64))


def log_odds(logits: Floats, predicted: Ints, scale: float = 1.0) -> Floats:
    """Of the softmax probability. Unlike that probability, it does not round to a tie near 1."""
    return -_log_sum_exp(_gaps(logits, predicted) * scale)


def margin(logits: Floats, predicted: Ints) -> Floats:
    """The lead over the runner-up."""
    return -_gaps(logits, predicted).max(axis=1).astype(np.float64)


def negative_energy(logits: Floats, temperature: float = 1.0) -> Floats:
    """Minus the energy of Liu et al.: T log sum exp(logits / T)."""
    return temperature * _log_sum_exp(logits / temperature)


def joint(logits: Floats, weighted_probes: Iterable[tuple[float, Floats]], scale: float = 1.0) -> Floats:
    """The logits of the product of the classifier's opinion and the probes', over the classifier's classes."""
    product = logits * (CLASSIFIER_IN_JOINT * scale)
    for weight, probe in weighted_probes:
        product += weight * probe[:, : product.shape[1]]
    return product
