"""Apply a gate's rule to evidence: give each item's answer, its confidence, and the reason for the decision."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects
from ..scores import joint
from ..scores.evidence import Evidence
from ..scores.familiarity import support
from ..scores.methods import METHODS
from .spec import MissLimit, Rule


@dataclass(frozen=True)
class Assessment:
    """The rule's result for some items.

    Attributes:
        answers: The class code of each answer: the classifier's prediction, or its correction.
        opinion: The joint opinion's log-probabilities. None if the gate has none for this kind of outputs.
        confidence: The score that is compared with the threshold.
        reasons: "accepted", "uncertain" or "unfamiliar".
    """

    answers: Ints
    opinion: Floats | None
    confidence: Floats
    reasons: Objects

    @property
    def accepted(self) -> Bools:
        return np.asarray(self.reasons == "accepted")


def may_be_missed(limits: Iterable[MissLimit], opinion: Floats, answers: Ints) -> Bools:
    """Mark the items that are too likely to be of a protected class for another answer to be accepted."""
    marked = np.zeros(len(answers), bool)
    for limit in limits:
        marked |= (answers != limit.code) & (opinion[:, limit.code] >= limit.cutoff)
    return marked


def apply_rule(rule: Rule, evidence: Evidence, opinion: Floats | None = None) -> Assessment:
    """Decide on each item. Pass the joint `opinion` if it is computed already.

    The code -1, a class that the gate does not know, is never accepted.
    """
    answered, reasons = evidence, np.full(len(evidence), "accepted", dtype=object)
    if joint.is_fitted_for(evidence, rule.joint):
        opinion = joint.log_probabilities(evidence, rule.joint) if opinion is None else opinion
        answered = joint.corrected(evidence, opinion, rule.joint) if rule.corrections else evidence
        reasons[may_be_missed(rule.miss_limits, opinion, answered.predicted)] = "uncertain"
    confidence = METHODS[rule.method].confidence(answered, rule.parameters)
    reasons[np.isin(answered.predicted, [*rule.always_review, -1])] = "uncertain"
    reasons[~(confidence >= rule.threshold)] = "unfamiliar" if rule.method == "density" else "uncertain"
    if rule.lowest_support is not None:
        reasons[support(evidence, rule.support_scales) < rule.lowest_support] = "unfamiliar"
    return Assessment(answered.predicted, opinion, confidence, reasons)
