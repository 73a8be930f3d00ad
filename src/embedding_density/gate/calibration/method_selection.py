"""Choosing the method and its threshold, from evidence and labels alone."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...errors import InputError, NotCertified, pluralize, warn
from ...metrics.groups import Groups
from ...metrics.selective import aurc, ncg
from ...scores.evidence import Evidence, Parameters
from ...scores.methods import METHODS
from ...scores.ranks import items_below
from ..spec import MethodResult
from .certify_threshold import certified_thresholds, min_items_to_certify
from .data_split import fit_indices
from .target import OTHERWISE, Target, percent

# What `auto` keeps back from the risk, so that the labels may overrule its first choice.
_RISK_FOR_OTHERS = 0.1
_CLEARLY = 2.0


@dataclass(frozen=True)
class Selection:
    method: str
    parameters: dict[str, Parameters]
    confidence: Floats
    threshold: float
    certifying_items: int
    comparison: list[MethodResult]


def select_method(
    target: Target, evidence: Evidence, correct: Bools, allowed: Bools, groups: Groups, max_neighbors: int
) -> Selection:
    """`allowed` marks the items that the gate's other rules leave open to acceptance."""
    names = [name for name, method in METHODS.items() if method.lacks(evidence) is None]
    if target.method not in ("auto", *names):
        raise InputError(
            f"The method {target.method} needs {METHODS[target.method].lacks(evidence)}. "
            'Give that, or use `method="auto"`.'
        )
    fitting, judging = _split(target, groups)
    parameters, scores = {}, {}
    for name in names:
        parameters[name], scores[name] = METHODS[name].prepare(evidence, correct, fitting, max_neighbors)
    lowest = {name: METHODS[name].lowest_confidence(scores[name], correct, target.lowest_chance) for name in names}
    judged = {name: values[judging] for name, values in scores.items()}
    contest = _Contest(target, judged, lowest, correct[judging], allowed[judging], groups.take(judging))
    chosen, threshold = contest.for_coverage() if target.max_error is None else contest.for_error(target.max_error)
    return Selection(chosen, parameters, scores[chosen], threshold, len(judging), contest.comparison())


def _split(target: Target, groups: Groups) -> tuple[Ints, Ints]:
    """The rows that may be fitted on, and those that judge. A certificate needs them apart."""
    rows = np.arange(len(groups.codes))
    if target.max_error is None:
        return rows, rows
    fitting = fit_indices(groups) if target.method == "auto" or METHODS[target.method].fit else rows[:0]
    return fitting, np.delete(rows, fitting)


@dataclass(frozen=True)
class _Contest:
    target: Target
    scores: dict[str, Floats]
    # For each method, the confidence under which a review is cheaper than the risk of a mistake.
    lowest: dict[str, float]
    correct: Bools
    allowed: Bools
    groups: Groups

    def _preferred(self) -> list[str]:
        """Methods in the order to try them: those clearly better than the first, then it, then the rest."""
        if self.target.method != "auto":
            return [self.target.method]
        first, *others = self.scores
        costs = {name: _cost_of_mistakes(values, self.correct) for name, values in self.scores.items()}
        others.sort(key=lambda name: costs[name].sum())
        better = [name for name in others if _is_clearly_positive(costs[first] - costs[name])]
        return [*better, first, *(name for name in others if name not in better)]

    def for_coverage(self) -> tuple[str, float]:
        assert self.target.coverage is not None
        name = self._preferred()[0]
        ranked = np.sort(self.scores[name][self.allowed])[::-1]
        wanted = max(1, math.ceil(self.target.coverage * len(self.allowed) - 1e-9))
        if not len(ranked):
            raise InputError("Every prediction is of a class that is always reviewed. Review fewer classes.")
        if wanted > len(ranked):
            warn(
                f"The coverage reaches only {percent(len(ranked) / len(self.allowed))}: "
                "the other items are unfamiliar, or always reviewed."
            )
        return name, float(ranked[:wanted][-1])

    def _certified(self, max_error: float) -> tuple[str, float] | None:
        first, *others = self.scores if self.target.method == "auto" else [self.target.method]
        risk = self.target.risk
        share = risk * _RISK_FOR_OTHERS / max(len(others), 1)
        # A share too small to certify anything with is not worth keeping back.
        if not others or self.groups.effective_size(self.allowed) < 2 * min_items_to_certify(max_error, share):
            share = 0.0
        for name in self._preferred():
            own = risk - share * len(others) if name == first else share
            if own and (threshold := self._certify(name, max_error, own)) is not None:
                return name, threshold
        return None

    def _certify(self, name: str, max_error: float, risk: float) -> float | None:
        """Take the widest certified threshold that the cost of mistakes allows. A threshold is never moved."""
        rows = self.allowed
        thresholds = certified_thresholds(
            self.scores[name][rows], self.correct[rows], self.groups.take(rows), max_error, risk
        )
        return min(thresholds[thresholds >= self.lowest[name]].tolist(), default=None)

    def for_error(self, max_error: float) -> tuple[str, float]:
        if found := self._certified(max_error):
            return found
        rows, mistakes = len(self.correct), int((~self.correct).sum())
        grouped = f" in {pluralize(self.groups.count, 'group')}" if self.groups.count < rows else ""
        cause = (
            f"An error of {percent(max_error)} cannot be certified from {pluralize(rows, 'item')}{grouped} "
            f"with {pluralize(mistakes, 'mistake')}"
        )
        if self.allowed.sum() < min_items_to_certify(max_error, self.target.risk):
            cause += f", of which {self.allowed.sum():,} may be accepted: that takes {self.target.items_needed():,}"
        elif replace(self, lowest=dict.fromkeys(self.lowest, -math.inf))._certified(max_error):
            raise NotCertified(
                f"{cause}: too few predictions are right with the chance of {percent(self.target.lowest_chance)} that "
                f"a mistake cost of {self.target.mistake_cost:g} asks for. Lower `mistake_cost`, or add items."
            )
        else:
            cause += ": even the most confident predictions are too few, or too often wrong"
        laxer = (float(f"{max_error * 1.12**step:.2g}") for step in range(1, 100))
        supported = next((error for error in laxer if error < 1 and self._certified(error)), None)
        remedy = f"These items support `max_error={supported}`. Use that, add items" if supported else "Add items"
        raise NotCertified(f"{cause}. {remedy}, {OTHERWISE}.")

    def comparison(self) -> list[MethodResult]:
        results = []
        for name, values in self.scores.items():
            coverage = None
            if self.target.max_error is not None:
                threshold = self._certify(name, self.target.max_error, self.target.risk)
                coverage = 0.0 if threshold is None else float((self.allowed & (values >= threshold)).mean())
            gain = ncg(values, self.correct)
            results.append(
                MethodResult(
                    method=name,
                    ncg=None if math.isnan(gain) else gain,
                    aurc=aurc(values, self.correct),
                    coverage=coverage,
                )
            )
        return results


def _cost_of_mistakes(scores: Floats, correct: Bools) -> Floats:
    """Each mistake's part of the AURC, up to a factor: minus the log of the coverage at which it enters."""
    return np.asarray(-np.log(1 - items_below(scores[~correct], np.sort(scores)) / len(scores)))


def _is_clearly_positive(differences: Floats) -> bool:
    return len(differences) >= 5 and bool(
        differences.mean() > _CLEARLY * differences.std(ddof=1) / len(differences) ** 0.5
    )
