"""Lower the chances of being right in a batch that seems to hold unseen classes.

A calibration set has no such items, so chances that are calibrated on it are too hopeful about them. They show as an
excess of items far out of distribution. Noise and blur put items there too, but the classifier and the base set then
still agree on them, and their chances stay high. The two may also agree just because all strange items look like one
class to both, so agreement counts only beyond what the atypical items' own mix of classes explains.

Here `typicality` is minus the OOD score, as a standard normal score among the calibration items. The constants were
chosen on validation data, as docs/benchmarks.md says.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from ..arrays import Floats, Ints

# The typicality under which an item is far out of distribution.
_FAR = -1.8
# The log-odds that an item loses for each standard deviation of its OOD score: for each unit of excess, and at most.
_PENALTY, _MAX_PENALTY = 18.0, 4.0
# From how far under the usual log-odds the atypical items begin to count as unseen, and from where they do in full.
_DOUBT = (1.45, 1.9)
# For the lowest, the likeliest and the highest chance: a factor of the penalty, a change of that doubt, and the
# log-odds that each standard deviation of a shift may move all items.
_FACTORS, _DOUBT_CHANGES, _MARGINS = np.array([1.5, 1, 0.3]), np.array([0.2, 0, -0.2]), np.array([-0.6, 0, 0.4])
# A little over 1, since some unseen items fall in the typical half.
_LOSS_LIMIT = 1.15
_MIN_Z_SCORE, _MAX_BY_CHANCE = 2.0, 0.99


class Usual(NamedTuple):
    """The calibration set's mean chance, the mean and deviation of how far out it is, and its `_concentration`."""

    chance: float
    far: float
    far_deviation: float
    concentration: float

    @classmethod
    def of(cls, log_odds: Floats, typicality: Floats, answers: Ints) -> Self:
        far, concentration = _softly_below(typicality, _FAR), _concentration(answers, np.ones(len(answers)))
        return cls(float(expit(log_odds).mean()), float(far.mean()), float(far.std()), concentration)


def adjusted_log_odds(
    log_odds: Floats, typicality: Floats, answers: Ints, usual: Usual, relative_error: float
) -> Floats:
    """Compute the lowest, the likeliest and the highest log-odds of each item, in the shape (items, 3).

    `relative_error` is the standard error of a difference from the calibration set, for a unit of deviation.
    """
    far = float(_softly_below(typicality, _FAR).mean())
    excess = _significant(far - usual.far, usual.far_deviation * relative_error)
    chances = expit(log_odds)[:, None]
    atypical_chance = np.average(chances[:, 0], weights=_softly_below(typicality, _FAR + 0.5))
    concentration = _concentration(answers, _softly_below(typicality, _FAR - 0.5))
    # As in Cohen's kappa.
    by_chance = min(max(concentration - usual.concentration, 0), _MAX_BY_CHANCE)
    beyond_chance = max((atypical_chance - by_chance) / (1 - by_chance), 1e-6)
    unseen = np.interp(logit(usual.chance) - logit(beyond_chance) + _DOUBT_CHANGES, _DOUBT, (0, 1))
    penalties = min(_PENALTY * excess, _MAX_PENALTY) * unseen * _FACTORS
    losses = chances - expit(log_odds[:, None] + np.minimum(typicality, 0)[:, None] * penalties)
    # No more is taken than the new items have. Storey's estimator bounds their share by what the typical half lost.
    limits = _LOSS_LIMIT * _FACTORS * max(1 - 2 * float((typicality > 0).mean()), 0) * atypical_chance
    losses *= np.minimum(limits / np.maximum(losses.mean(axis=0), 1e-12), 1)
    shift = min(_significant(abs(float(typicality.mean())), relative_error), 1)
    return np.asarray(logit(chances - losses) + shift * _MARGINS)


def _concentration(answers: Ints, weights: Floats) -> float:
    """Compute the chance that two different items, drawn by their weights, have the same answer."""
    same, pairs = np.square(np.bincount(answers + 1, weights)).sum(), float(weights.sum()) ** 2
    with_itself = float(weights @ weights)
    return (float(same) - with_itself) / max(pairs - with_itself, 1e-300)


def _softly_below(values: Floats, limit: float) -> Floats:
    return np.asarray(expit(3 * (limit - values)))


def _significant(difference: float, standard_error: float) -> float:
    """Shrink a positive difference toward 0, and to 0 if it may be chance (the non-negative garrote)."""
    limit = _MIN_Z_SCORE * standard_error
    return difference - limit**2 / difference if difference > limit else 0.0
