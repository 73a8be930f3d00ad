"""The table of methods. To add one, write its score in a file beside this and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

from ..arrays import Bools, Floats, Ints
from . import fused, paper_rule
from .evidence import Evidence, Parameters


@dataclass(frozen=True)
class Method:
    """
    `score` gives each item's confidence. `lacks` names what it needs and the evidence does not have.
    `fit(evidence, rows, correct, max_neighbors)` sees the labels of `rows` alone, which may be none.
    `rescale` sees all labels, and must keep the order of the scores.
    """

    description: str
    score: Callable[[Evidence, Parameters], Floats | None]
    lacks: Callable[[Evidence], str | None] = lambda evidence: None
    fit: Callable[[Evidence, Ints, Bools, int], Parameters] | None = None
    rescale: Callable[[Evidence, Parameters, Bools], Parameters] | None = None

    def confidence(self, evidence: Evidence, parameters: Parameters) -> Floats:
        scores = self.score(evidence, parameters)
        assert scores is not None, self.lacks(evidence)
        return scores


# `auto` takes the first that the evidence allows, unless a later one is clearly better.
METHODS = {
    "fused": Method(
        "the estimated chance that the prediction is right, from the nearest base items and the classifier together",
        fused.score,
        fused.lacks,
        fused.fit,
        fused.as_probability,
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
    "density": Method(
        "minus the distance to the N-th nearest base item", paper_rule.score, fit=paper_rule.fit
    ),
}
