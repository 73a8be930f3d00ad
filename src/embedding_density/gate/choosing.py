"""Choosing the method and its threshold, from evidence and labels alone."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..errors import InputError, check_share, count, warn
from ..metrics.selective import aurc, ncg
from ..scores.evidence import Evidence, Parameters
from ..scores.methods import METHODS
from ..scores.ranks import items_below
from .guarantee import certify, fewest_items
from .spec import MethodResult

DEFAULT_MAX_ERROR = 0.05
# Below this many items, every label is worth more to the certificate than to a fit.
_FEWEST_TO_SPLIT = 1000
_FIT_SHARE = 0.2
_MOST_TO_FIT = 5000
# What `auto` keeps back from the risk, so that the labels may overrule its first choice.
_RISK_FOR_OTHERS = 0.1
_CLEARLY = 2.0
_OTHERWISE = "or ask for --coverage, which carries no guarantee"


class NotCertified(InputError):
    """There were enough items, and too many mistakes."""


@dataclass(frozen=True)
class Goal:
    """Either a coverage, or an error to certify."""

    method: str
    max_error: float | None
    coverage: float | None
    confidence_level: float

    @classmethod
    def checked(cls, method: str, max_error: float | None, coverage: float | None, confidence_level: float) -> Goal:
        if method != "auto" and method not in METHODS:
            raise InputError(f"The method must be auto, {', '.join(METHODS)}; not {method!r}.")
        check_share("The confidence level", confidence_level)
        if coverage is None:
            max_error = DEFAULT_MAX_ERROR if max_error is None else max_error
            check_share("The maximum error", max_error)
        elif max_error is not None:
            raise InputError("Give either --max-error or --coverage, not both: each settles the other.")
        else:
            check_share("The coverage", coverage, one=True)
        return cls(method, max_error, coverage, confidence_level)

    @property
    def risk(self) -> float:
        return 1 - self.confidence_level

    def check_enough(self, items: int) -> None:
        if self.max_error is not None and items < fewest_items(self.max_error, self.risk):
            raise InputError(
                f"{count(items, 'labeled item')} cannot certify an error of {_percent(self.max_error)}: that takes at "
                f"least {self.items_needed():,}, all correct. Add items, raise --max-error, {_OTHERWISE}."
            )

    def items_needed(self) -> int:
        """Allowing for those that are unfamiliar, and those that a fit takes."""
        assert self.max_error is not None
        certifying = fewest_items(self.max_error, self.risk)
        total = certifying
        while total - _fit_size(total) - max(0, total // 100 - 1) < certifying:
            total += 1 + total // 2000
        return total


@dataclass(frozen=True)
class Choice:
    method: str
    parameters: dict[str, Parameters]
    confidence: Floats
    threshold: float
    certifying_items: int
    comparison: list[MethodResult]


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def _fit_size(items: int) -> int:
    return 0 if items < _FEWEST_TO_SPLIT else min(int(items * _FIT_SHARE), _MOST_TO_FIT)


def choose(goal: Goal, evidence: Evidence, correct: Bools, allowed: Bools, max_neighbors: int) -> Choice:
    """`allowed` marks the items that the gate's other rules leave open to acceptance."""
    names = [name for name, method in METHODS.items() if method.lacks(evidence) is None]
    if goal.method not in ("auto", *names):
        raise InputError(
            f"The method {goal.method} needs {METHODS[goal.method].lacks(evidence)}. Give that, or use --method auto."
        )
    fitting, judging = _split(goal, len(evidence))
    parameters, scores = {}, {}
    for name in names:
        parameters[name], scores[name] = METHODS[name].prepare(evidence, correct, fitting, max_neighbors)
    contest = _Contest(
        goal, {name: values[judging] for name, values in scores.items()}, correct[judging], allowed[judging]
    )
    chosen, threshold = contest.for_coverage() if goal.max_error is None else contest.for_error(goal.max_error)
    return Choice(chosen, parameters, scores[chosen], threshold, len(judging), contest.comparison())


def _split(goal: Goal, items: int) -> tuple[Ints, Ints]:
    """The rows that may be fitted on, and those that judge. A certificate needs them apart."""
    if goal.max_error is None:
        return np.arange(items), np.arange(items)
    fits = goal.method == "auto" or METHODS[goal.method].fit is not None
    fitting = spared_rows(items) if fits else np.arange(0)
    return fitting, np.delete(np.arange(items), fitting)


def spared_rows(items: int) -> Ints:
    """The rows whose labels a certified gate spends on a fit."""
    return np.sort(np.random.default_rng(0).permutation(items)[: _fit_size(items)])


@dataclass(frozen=True)
class _Contest:
    goal: Goal
    scores: dict[str, Floats]
    correct: Bools
    allowed: Bools

    def _preferred(self) -> list[str]:
        """Methods in the order to try them: those clearly better than the first, then it, then the rest."""
        if self.goal.method != "auto":
            return [self.goal.method]
        first, *others = self.scores
        costs = {name: _cost_of_mistakes(values, self.correct) for name, values in self.scores.items()}
        others.sort(key=lambda name: costs[name].sum())
        better = [name for name in others if _is_clearly_positive(costs[first] - costs[name])]
        return [*better, first, *(name for name in others if name not in better)]

    def for_coverage(self) -> tuple[str, float]:
        assert self.goal.coverage is not None
        name = self._preferred()[0]
        ranked = np.sort(self.scores[name][self.allowed])[::-1]
        wanted = max(1, math.ceil(self.goal.coverage * len(self.allowed) - 1e-9))
        if not len(ranked):
            raise InputError("Every prediction is of a class that is always reviewed. Review fewer classes.")
        if wanted > len(ranked):
            warn(
                f"The coverage reaches only {_percent(len(ranked) / len(self.allowed))}: "
                "the other items are unfamiliar, or always reviewed."
            )
        return name, float(ranked[:wanted][-1])

    def _certified(self, max_error: float) -> tuple[str, float] | None:
        first, *others = self.scores if self.goal.method == "auto" else [self.goal.method]
        risk = self.goal.risk
        share = risk * _RISK_FOR_OTHERS / max(len(others), 1)
        # A share too small to certify anything with is not worth keeping back.
        if not others or self.allowed.sum() < 2 * fewest_items(max_error, share):
            share = 0.0
        for name in self._preferred():
            own = risk - share * len(others) if name == first else share
            if own and (threshold := self._certify(name, max_error, own)) is not None:
                return name, threshold
        return None

    def _certify(self, name: str, max_error: float, risk: float) -> float | None:
        return certify(self.scores[name][self.allowed], self.correct[self.allowed], max_error, risk)

    def for_error(self, max_error: float) -> tuple[str, float]:
        if found := self._certified(max_error):
            return found
        mistakes = int((~self.correct).sum())
        cause = (
            f"An error of {_percent(max_error)} cannot be certified from {count(len(self.correct), 'item')} "
            f"with {count(mistakes, 'mistake')}"
        )
        if self.allowed.sum() < fewest_items(max_error, self.goal.risk):
            cause += f", of which {self.allowed.sum():,} may be accepted: that takes {self.goal.items_needed():,}"
        else:
            cause += ": even the most confident predictions are too few, or too often wrong"
        laxer = (float(f"{max_error * 1.12**step:.2g}") for step in range(1, 100))
        supported = next((error for error in laxer if error < 1 and self._certified(error)), None)
        remedy = f"These items support --max-error {supported}. Use that, add items" if supported else "Add items"
        raise NotCertified(f"{cause}. {remedy}, {_OTHERWISE}.")

    def comparison(self) -> list[MethodResult]:
        results = []
        for name, values in self.scores.items():
            coverage = None
            if self.goal.max_error is not None:
                threshold = self._certify(name, self.goal.max_error, self.goal.risk)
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
