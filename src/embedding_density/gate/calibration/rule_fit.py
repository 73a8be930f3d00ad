"""Fit a gate's rule to a target, from the calibration set's evidence and labels alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...errors import InputError
from ...metrics.groups import Groups
from ...scores import joint
from ...scores.conformal import fit_cutoff
from ...scores.density import DEFAULT_NEIGHBORS
from ...scores.evidence import Evidence, Parameters
from ...scores.familiarity import support
from ..rule import may_be_missed
from ..spec import CorrectionEffect, MissLimit, Rule
from .data_split import fit_indices, fit_size, joint_fit_size
from .method_selection import MethodSelector, Selection
from .miss_limits import certified_cutoff
from .target import Target

# A protected class can spare labels if its rate allows this many misses among its items.
_AMPLE_MISSES = 15


@dataclass(frozen=True)
class RuleFit:
    """A rule's limits on misses, and what sets its threshold."""

    miss_limits: list[MissLimit]
    selector: MethodSelector


@dataclass(frozen=True)
class LabeledEvidence:
    """The calibration set, with what all rules that may be fitted to it have in common.

    Attributes:
        evidence: That of the classifier's own predictions.
        true: Each item's class code; -1 for a label that the gate does not know.
        groups: The items' groups.
        are_found: Whether the groups come from clustering.
        support_scales: Those that standardize the support.
        lowest_support: An item with less support is unfamiliar.
        base_counts: The number of base items of each class.
        reviewed: The codes of the classes that are never accepted.
        protected: The miss rate to certify, by class code.
        max_neighbors: The largest N for the "density" method.
    """

    evidence: Evidence
    true: Ints
    groups: Groups
    are_found: bool
    support_scales: Floats
    lowest_support: float
    base_counts: Ints
    reviewed: list[int]
    protected: dict[int, float]
    max_neighbors: int

    @cached_property
    def _can_spare_labels(self) -> bool:
        """Whether each protected class has ample items for its bound, even if some are set aside."""
        return all(
            self.groups.effective_size(self.true == code) >= _AMPLE_MISSES / rate
            for code, rate in self.protected.items()
        )

    def _set_aside(self, size_for: Callable[[int], int]) -> Ints:
        return fit_indices(self.groups, size_for) if self._can_spare_labels else np.empty(0, int)

    @cached_property
    def joint_rows(self) -> Ints:
        """The rows that the joint opinion is fitted on, and which so cannot certify anything that reads it."""
        return self._set_aside(joint_fit_size if joint.is_contested(self.evidence) else fit_size)

    @cached_property
    def joint_parameters(self) -> Parameters:
        return joint.fit(self.evidence, self.base_counts, self.true, self.joint_rows)

    @cached_property
    def opinion(self) -> Floats:
        """The joint opinion's log-probabilities."""
        return joint.log_probabilities(self.evidence, self.joint_parameters)

    def is_right(self, answers: Ints) -> Bools:
        return np.asarray((answers == self.true) & (self.true >= 0))

    def units(self, correct: Bools) -> Groups:
        """Get the groups to certify with. Found ones are a guess, and may join items whose mistakes are unrelated."""
        return self.groups.with_correlation_of(~correct) if self.are_found else self.groups

    def candidate_cutoff(self) -> float | None:
        """Calibrate the candidates, on the rows that the joint opinion was not fitted on."""
        rows = np.setdiff1d(np.flatnonzero(self.true >= 0), self.joint_rows)
        size = self.units(self.is_right(self.opinion.argmax(axis=1))).effective_size(rows)
        return fit_cutoff(self.opinion[rows], self.true[rows], size)

    def fit_rule(self, target: Target) -> RuleFit:
        """Settle the answers, and which of them the threshold may accept."""
        evidence = self.evidence
        if target.corrections:
            if not joint.has_second_opinion(evidence):
                raise InputError(
                    "`corrections=True` needs base labels that match the classifier's classes. "
                    "Index a folder with one subfolder for each class."
                )
            evidence = joint.corrected(evidence, self.opinion, self.joint_parameters)
        answers, correct = evidence.predicted, self.is_right(evidence.predicted)
        allowed = ~np.isin(answers, [*self.reviewed, -1])
        if target.method != "density":
            allowed &= support(self.evidence, self.support_scales) >= self.lowest_support
        units, limits = self.units(correct), []
        for code, rate in self.protected.items():
            rows = np.setdiff1d(np.flatnonzero(self.true == code), self.joint_rows)
            is_exposed = (allowed & ~correct)[rows]
            cutoff = certified_cutoff(self.opinion[rows, code], is_exposed, units.take(rows), rate, target.miss_risk)
            limits.append(MissLimit(code=code, cutoff=cutoff))
        allowed &= ~may_be_missed(limits, self.opinion, answers)
        fit_rows = self.joint_rows if target.reads_joint_opinion else self._set_aside(fit_size)
        selector = MethodSelector(target, evidence, correct, allowed, units, fit_rows, self.max_neighbors)
        return RuleFit(limits, selector)

    def rule(self, target: Target, fit: RuleFit, selection: Selection) -> Rule:
        """Put together the rule that a gate stores."""
        parameters = fit.selector.fitted(selection.method).parameters
        usual_neighbors = min(DEFAULT_NEIGHBORS, self.evidence.distances.shape[1])
        return Rule(
            method=selection.method,
            parameters=parameters,
            distance_neighbors=int(parameters.get("neighbors", [usual_neighbors])[0]),
            threshold=selection.threshold,
            support_scales=self.support_scales,
            lowest_support=None if target.method == "density" else self.lowest_support,
            always_review=self.reviewed,
            joint=self.joint_parameters,
            candidate_cutoff=self.candidate_cutoff(),
            corrections=target.corrections,
            miss_limits=fit.miss_limits,
        )

    def correction_effect(self) -> CorrectionEffect | None:
        """Measure what corrections change, if they are possible."""
        if not joint.has_second_opinion(self.evidence):
            return None
        answers = self.opinion.argmax(axis=1)
        changed = answers != self.evidence.predicted
        return CorrectionEffect(changed=changed.mean(), accuracy=self.is_right(answers).mean())
