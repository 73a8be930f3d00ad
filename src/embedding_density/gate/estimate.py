"""Estimate the classifier's accuracy and the gate's error on items that have no labels.

Each item's chance of being right is read from the joint opinion, calibrated on the calibration set, and then lowered if
the batch seems to hold unseen classes.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from ..arrays import Bools, Floats
from ..scores.logistic import fit_logistic
from ..scores.unseen_classes import Usual, adjusted_log_odds
from .signals import Signals, negative_ood_score, take_signals
from .spec import GateSpec

# For each item: the classifier's chance of being right and the answer's, each as lowest, likeliest and highest.
CHANCES_SHAPE = (2, 3)
# In standard errors: a smaller change within a stream may be chance.
_MIN_CHANGE = 4.0
_MIN_ITEMS_SINCE_CHANGE = 20
_Z_95 = 1.96
# For the features: the log-odds, the OOD score, whether the item is accepted, and a constant.
_PRIOR_WEIGHTS, _L2_STRENGTH = np.array([1.0, 0, 0, 0]), np.array([4.0, 10.0, 2.0, 0.25])


class Estimate(NamedTuple):
    """Estimates and their ranges, under the names that results give them. What cannot be estimated is NaN."""

    estimated_accuracy: float = math.nan
    estimated_accuracy_range: tuple[float, float] = (math.nan, math.nan)
    estimated_error: float = math.nan
    estimated_error_range: tuple[float, float] = (math.nan, math.nan)


class _ChanceModel:
    """A logistic model of whether a prediction is right, from the signals that `reference` has."""

    def __init__(self, reference: Signals, correct: Bools, log_odds: str, independent_items: float) -> None:
        self._reference, self._log_odds, self._size = reference, log_odds, independent_items
        self._sorted_ood = np.sort(negative_ood_score(reference, reference, with_logits=True))
        self._sorted_confidence = np.sort(reference["confidence"])
        features = self.features(reference)
        self._weights = fit_logistic(features, correct.astype(float), _PRIOR_WEIGHTS, _L2_STRENGTH)
        chances = expit(features @ self._weights)
        self._usual = Usual.of(features @ self._weights, features[:, 1], reference["predicted"])
        information = (features.T * (chances * (1 - chances))) @ features * independent_items / len(correct)
        self._covariance = np.linalg.inv(information + np.diag(_L2_STRENGTH))

    def features(self, signals: Signals) -> Floats:
        """Compute the features. Without the joint opinion, the confidence's rank stands in for its log-odds."""
        if self._log_odds in self._reference:
            log_odds = signals[self._log_odds]
        else:
            log_odds = 2 * _normal_scores(signals["confidence"], self._sorted_confidence)
        typicality = _normal_scores(negative_ood_score(signals, self._reference, with_logits=True), self._sorted_ood)
        return np.column_stack([log_odds, typicality, signals["accepted"], np.ones(len(log_odds))])

    def chances(self, signals: Signals, design_effect: float) -> Floats:
        """Give each item's lowest, likeliest and highest chance of being right, in the shape (items, 3)."""
        features = self.features(signals)
        log_odds, error = features @ self._weights, math.sqrt(design_effect / len(features) + 1 / self._size)
        margin = np.sqrt(((features @ self._covariance) * features).sum(axis=1))[:, None] * [-_Z_95, 0, _Z_95]
        adjusted = adjusted_log_odds(log_odds, features[:, 1], signals["predicted"], self._usual, error)
        return np.asarray(expit(adjusted + margin))


class Estimator:
    """Estimates from the signals of a batch, by models that are fitted on the gate's calibration set on first use."""

    def __init__(self, spec: GateSpec) -> None:
        self._spec = spec
        self._models: dict[frozenset[str], list[_ChanceModel]] = {}

    def _models_for(self, signals: Signals) -> list[_ChanceModel]:
        """Get the classifier's model and, if the gate corrects, that of its answers."""
        reference = self._spec.reference
        shared = frozenset(signals.keys() & reference.signals.keys())
        if shared not in self._models:
            known, size = {name: reference.signals[name] for name in shared}, reference.groups.effective_size()
            targets = [(reference.classifier_correct, "original_log_odds"), (reference.correct, "answer_log_odds")]
            self._models[shared] = [
                _ChanceModel(known, *each, size) for each in targets[: 1 + self._spec.rule.corrections]
            ]
        return self._models[shared]

    def chances(self, signals: Signals, design_effect: float = 1.0) -> Floats:
        """Give each item's chances, as `CHANCES_SHAPE` says. They depend on the whole batch."""
        found = [model.chances(signals, design_effect) for model in self._models_for(signals)]
        return np.stack([found[0], found[-1]], axis=1)

    def estimate(self, signals: Signals, design_effect: float = 1.0) -> Estimate:
        """Estimate for a batch. `design_effect` is its number of rows for each independent one."""
        if not len(signals.get("accepted", ())):
            return Estimate()
        return summarize(self.chances(signals, design_effect), signals["accepted"], design_effect)

    def estimate_latest(self, signals: Signals) -> Estimate:
        """Estimate for a stream's items since their last clear change, so that older ones do not hide it."""
        if not len(signals.get("accepted", ())):
            return Estimate()
        log_odds, typicality = self._models_for(signals)[0].features(signals)[:, :2].T
        return self.estimate(take_signals(signals, slice(max(map(_last_change, (log_odds, typicality))), None)))


def _normal_scores(values: Floats, reference: Floats) -> Floats:
    """Convert values to standard normal ones, by their midranks in the sorted `reference`."""
    below = np.searchsorted(reference, values) + np.searchsorted(reference, values, side="right")
    return np.asarray(ndtri((below + 1) / (2 * len(reference) + 2)))


def _last_change(values: Floats) -> int:
    """Find where the mean of a series last changed significantly, by binary segmentation. It is 0 if it never did."""
    size, before = len(values), np.arange(1, len(values))
    scores = np.abs(np.cumsum(values - values.mean())[:-1]) * np.sqrt(size / (before * (size - before)))
    # A few items say too little for an estimate.
    scores = scores[:-_MIN_ITEMS_SINCE_CHANGE]
    if not len(scores) or scores.max() <= _MIN_CHANGE * values.std():
        return 0
    start = int(scores.argmax()) + 1
    return start + _last_change(values[start:])


def summarize(chances: Floats, accepted: Bools, design_effect: float = 1.0) -> Estimate:
    """Average some items' chances."""
    accuracy, error = _mean(chances[:, 0], design_effect), _mean(1 - chances[accepted, 1, ::-1], design_effect)
    return Estimate(*accuracy, *error)


def _mean(chances: Floats, design_effect: float) -> tuple[float, tuple[float, float]]:
    """Average the likeliest chances. The range allows for their own, and for which of the items turn out right."""
    if not len(chances):
        return math.nan, (math.nan, math.nan)
    low, mean, high = chances.mean(axis=0, dtype=float).tolist()
    sampling = _Z_95 * math.sqrt(float((chances[:, 1] * (1 - chances[:, 1])).mean()) * design_effect / len(chances))
    return mean, (max(0.0, mean - math.hypot(mean - low, sampling)), min(1.0, mean + math.hypot(high - mean, sampling)))
