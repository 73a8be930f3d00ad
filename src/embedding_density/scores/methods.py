"""The table of confidence methods. To add one, write its score in a file beside this and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from ..arrays import Bools, Floats, Ints
from ..errors import InputError
from . import fused, knn_distance
from .evidence import Evidence, Parameters
from .logistic import fit_probability_map
from .ranks import ranks


@dataclass(frozen=True)
class Method:
    """A way to score predictions, so that a threshold can accept the most confident.

    Attributes:
        description: What its confidence means, for reports.
        score: Ranks the items, from the evidence and the fitted parameters.
        lacks: Names the input that it needs and the evidence does not have, if any.
        fit: `fit(evidence, rows, correct, max_neighbors)` sees the labels of `rows` alone, which may be none.
        is_log_odds: Whether Platt scaling turns the score into the chance of being right.
    """

    description: str
    score: Callable[[Evidence, Parameters], Floats | None]
    lacks: Callable[[Evidence], str | None] = lambda evidence: None
    fit: Callable[[Evidence, Ints, Bools, int], Parameters] | None = None
    is_log_odds: bool = False

    def prepare(self, evidence: Evidence, correct: Bools, rows: Ints, max_neighbors: int) -> tuple[Parameters, Floats]:
        """Fit the parameters, and compute the items' confidence. Only the labels of `rows` can affect its order."""
        parameters = self.fit(evidence, rows, correct[rows], max_neighbors) if self.fit else {}
        scores = self._scores(evidence, parameters)
        if self.is_log_odds:
            parameters["probability_map"] = fit_probability_map(scores, correct)
        return parameters, self._to_confidence(scores, parameters)

    def confidence(self, evidence: Evidence, parameters: Parameters) -> Floats:
        """Compute the confidence of new items with fitted parameters."""
        return self._to_confidence(self._scores(evidence, parameters), parameters)

    def lowest_confidence(self, confidence: Floats, correct: Bools, chance: float) -> float:
        """Find the lowest confidence whose estimated probability of being right reaches `chance`.

        A score that is no probability is Platt-scaled, by its rank.
        """
        if self.is_log_odds:
            return chance
        # By rank, since the scale is arbitrary.
        normal_scores = ndtri(ranks(confidence) / (len(confidence) + 1))
        slope, offset = fit_probability_map(normal_scores, correct)
        return float(confidence[expit(slope * normal_scores + offset) >= chance].min(initial=np.inf))

    def _scores(self, evidence: Evidence, parameters: Parameters) -> Floats:
        scores = self.score(evidence, parameters)
        if scores is None:
            raise InputError(f"The gate's method needs {self.lacks(evidence)}.")
        return scores

    def _to_confidence(self, scores: Floats, parameters: Parameters) -> Floats:
        if not self.is_log_odds:
            return scores
        slope, offset = parameters["probability_map"]
        return np.asarray(expit(slope * scores + offset))


# `auto` takes the first that the evidence allows, unless a later one is clearly better.
METHODS = {
    "fused": Method(
        "the estimated chance that the prediction is right, from the base set and the classifier together",
        fused.score,
        fused.lacks,
        fused.fit,
        is_log_odds=True,
    ),
    "softmax": Method(
        "the classifier's own probability for its prediction",
        lambda evidence, _: evidence.top_probability,
        lambda evidence: "the classifier's scores" if evidence.top_probability is None else None,
    ),
    "margin": Method(
        "the lead of the predicted class's logit over the runner-up's",
        lambda evidence, _: evidence.margin,
        lambda evidence: "logits or probabilities for every class" if evidence.margin is None else None,
    ),
    "density": Method("minus the distance to the N-th nearest base item", knn_distance.score, fit=knn_distance.fit),
}
