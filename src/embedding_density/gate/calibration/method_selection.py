"""Select the confidence method and its threshold, from evidence and labels alone."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...errors import InputError, NotCertified, pluralize, warn
from ...metrics.groups import Groups
from ...metrics.intervals import upper_bound
from ...metrics.selective import aurc, ncg
from ...scores.evidence import Evidence, Parameters
from ...scores.methods import METHODS
from ...scores.ranks import items_below
from ..groups import describe_size
from ..spec import MethodResult
from .certify_threshold import certified_thresholds, min_items_to_certify
from .target import OTHERWISE, Target, items_needed, percent

# What `auto` keeps back from the risk, so that the labels may overrule its first choice.
_RISK_FOR_OTHERS = 0.1
# How many standard errors better another method's AURC must be to overrule it.
_MIN_Z_SCORE = 2.0


class FittedMethod(NamedTuple):
    """A method's parameters and each item's confidence. Under `lowest`, a review is cheaper than the risk."""

    parameters: Parameters
    confidence: Floats
    lowest: float


class Selection(NamedTuple):
    """The selected method, the lowest confidence that is accepted, and the error that is certified above it."""

    method: str
    threshold: float
    max_error: float


class MethodSelector:
    """Fits the methods on some calibration rows, compares them on the others, and sets the threshold there.

    Attributes:
        correct: Whether each item's answer is right.
        allowed: The items that the gate's other rules leave open to acceptance.
        rows: The rows that certify.
    """

    def __init__(
        self,
        target: Target,
        evidence: Evidence,
        correct: Bools,
        allowed: Bools,
        groups: Groups,
        fit_rows: Ints,
        max_neighbors: int,
    ) -> None:
        self._names = [name for name, method in METHODS.items() if method.lacks(evidence) is None]
        if target.method not in ("auto", *self._names):
            raise InputError(
                f"The method {target.method} needs {METHODS[target.method].lacks(evidence)}. "
                'Give that, or use `method="auto"`.'
            )
        self._target, self._evidence, self._max_neighbors = target, evidence, max_neighbors
        self.correct, self.allowed, self._all_groups = correct, allowed, groups
        self._risk, everything = target.risk, np.arange(len(correct))
        self._choices = self._names if target.method == "auto" else [target.method]
        is_paper_rule = self._choices == ["density"] and target.max_error is None
        has_fit = any(METHODS[name].fit for name in self._choices) and not is_paper_rule
        self._fit_rows = fit_rows if has_fit or target.reads_joint_opinion else fit_rows[:0]
        self.rows = np.delete(everything, self._fit_rows)
        if is_paper_rule:
            # The paper tunes N on all labels, so the bound must hold for every N that could have been chosen.
            self._fit_rows, self._risk = everything, target.risk / max_neighbors ** len(evidence.views)
        self._open_rows = self.rows[allowed[self.rows]]
        self._groups = groups.take(self._open_rows)
        self._fitted: dict[str, FittedMethod] = {}

    def fitted(self, name: str) -> FittedMethod:
        """Get a method's fit, which is made on first use."""
        if name not in self._fitted:
            method = METHODS[name]
            parameters, scores = method.prepare(self._evidence, self.correct, self._fit_rows, self._max_neighbors)
            lowest = method.lowest_confidence(scores, self.correct, self._target.min_probability)
            self._fitted[name] = FittedMethod(parameters, scores, lowest)
        return self._fitted[name]

    def select(self) -> Selection:
        """Select a method and threshold that meet the target, or raise `NotCertified` with cause and remedy."""
        if (max_error := self._target.max_error) is None:
            return self._for_coverage()
        if found := self.certified(max_error):
            return found
        raise NotCertified(self._refusal(max_error))

    def accepted(self, selection: Selection) -> Bools:
        """Mark the calibration items that a selection accepts."""
        return self.allowed & (self.fitted(selection.method).confidence >= selection.threshold)

    @cached_property
    def by_preference(self) -> list[str]:
        """The methods in order: those with a significantly lower AURC than the default, then it, then the rest."""
        first, *others = self._choices
        correct = self.correct[self.rows]
        costs = {name: _aurc_contributions(self.fitted(name).confidence[self.rows], correct) for name in self._choices}
        others.sort(key=lambda name: costs[name].sum())
        better = [name for name in others if _is_clearly_positive(costs[first] - costs[name])]
        return [*better, first, *(name for name in others if name not in better)]

    def _risks(self, max_error: float | None) -> dict[str, float]:
        """Divide the risk among the methods that may be chosen, so that the guarantee covers the choice too."""
        first, *others = self._choices
        reserve = self._risk * _RISK_FOR_OTHERS / max(len(others), 1)
        # A risk too small to certify anything with is not worth keeping back.
        if max_error is not None and self.effective_size < 2 * min_items_to_certify(max_error, reserve):
            reserve = 0.0
        return dict.fromkeys(others, reserve) | {first: self._risk - reserve * len(others)}

    @cached_property
    def effective_size(self) -> float:
        """The effective number of certifying rows that may be accepted."""
        return self._groups.effective_size()

    def _for_coverage(self) -> Selection:
        """Select the preferred method, with the threshold that accepts the target coverage, and bound its error."""
        name = self.by_preference[0]
        confidence = self.fitted(name).confidence
        ranked = np.sort(confidence[self.allowed])[::-1]
        wanted = max(1, math.ceil(self._target.coverage * len(self.allowed) - 1e-9))
        if not len(ranked):
            raise InputError(
                "No prediction can be accepted: all are of a class that is always reviewed, or may be a miss. "
                "Review fewer classes."
            )
        if wanted > len(ranked):
            warn(
                f"The coverage reaches only {percent(len(ranked) / len(self.allowed))}: "
                "the other items are unfamiliar, always reviewed, or may be a miss."
            )
        threshold, rows = float(ranked[:wanted][-1]), self._open_rows
        counts = self._groups.effective_counts(~self.correct[rows], confidence[rows] >= threshold)
        return Selection(name, threshold, math.ceil(upper_bound(*counts, self._risks(None)[name]) * 1000) / 1000)

    def certified(self, max_error: float, *, at_any_cost: bool = False) -> Selection | None:
        """Find the most preferred method that certifies `max_error`, with its laxest threshold that the cost allows."""
        risks = self._risks(max_error)
        for name in filter(risks.get, self.by_preference):
            lowest = -math.inf if at_any_cost else self.fitted(name).lowest
            if (threshold := self._certify(name, max_error, risks[name], lowest)) is not None:
                return Selection(name, threshold, max_error)
        return None

    def _certify(self, name: str, max_error: float, risk: float, lowest: float) -> float | None:
        """Find a method's laxest certified threshold from `lowest` up.

        It is always one of the tested thresholds: any other would carry no guarantee.
        """
        rows = self._open_rows
        confidence = self.fitted(name).confidence[rows]
        thresholds = certified_thresholds(confidence, self.correct[rows], self._groups, max_error, risk)
        return min(thresholds[thresholds >= lowest].tolist(), default=None)

    def _refusal(self, max_error: float) -> str:
        """Say why `max_error` cannot be certified, and what would help."""
        items, target = describe_size(self._all_groups.take(self.rows)), self._target
        mistakes = pluralize(int((~self.correct[self.rows]).sum()), "mistake")
        cause = f"An error of {percent(max_error)} cannot be certified from {items} with {mistakes}"
        if len(self._open_rows) < min_items_to_certify(max_error, self._risk):
            needed = items_needed(max_error, self._risk)
            cause += f", of which {len(self._open_rows):,} may be accepted: that takes {needed:,}"
        elif self.certified(max_error, at_any_cost=True):
            return (
                f"{cause}: too few predictions are right with the {percent(target.min_probability)} chance that "
                f"a mistake cost of {target.mistake_cost:g} asks for. Lower `mistake_cost`, or add items."
            )
        else:
            cause += ": even the most confident predictions are too few, or too often wrong"
        laxer = (float(f"{max_error * 1.12**step:.2g}") for step in range(1, 100))
        supported = next((error for error in laxer if error < 1 and self.certified(error)), None)
        remedy = f"These items support `max_error={supported}`. Use that, add items" if supported else "Add items"
        return f"{cause}. {remedy}, {OTHERWISE}."

    def comparison(self) -> list[MethodResult]:
        """Measure each method on the certifying rows, with the coverage that it would certify given all of the risk."""
        results, correct, max_error = [], self.correct[self.rows], self._target.max_error
        for name in self._names:
            _, confidence, lowest = self.fitted(name)
            coverage = None
            if max_error is not None:
                threshold = self._certify(name, max_error, self._risk, lowest)
                accepted = 0 if threshold is None else int((confidence[self._open_rows] >= threshold).sum())
                coverage = accepted / len(self.rows)
            gain, area = ncg(confidence[self.rows], correct), aurc(confidence[self.rows], correct)
            defined_gain = None if math.isnan(gain) else gain
            results.append(MethodResult(method=name, ncg=defined_gain, aurc=area, coverage=coverage))
        return results


def _aurc_contributions(scores: Floats, correct: Bools) -> Floats:
    """Compute each mistake's part of the AURC, up to a factor: minus the log of the coverage at which it enters."""
    return np.asarray(-np.log(1 - items_below(scores[~correct], np.sort(scores)) / len(scores)))


def _is_clearly_positive(differences: Floats) -> bool:
    size = len(differences)
    return size >= 5 and bool(differences.mean() > _MIN_Z_SCORE * differences.std(ddof=1) / size**0.5)
