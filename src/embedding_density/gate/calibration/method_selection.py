"""Select the confidence method and its threshold, from evidence and labels alone."""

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
from ..groups import describe_size
from ..spec import MethodResult
from .certify_threshold import certified_thresholds, min_items_to_certify
from .data_split import fit_indices
from .target import OTHERWISE, Target, items_needed, percent

# What `auto` keeps back from the risk, so that the labels may overrule its first choice.
_RISK_FOR_OTHERS = 0.1
# How many standard errors better another method's AURC must be to overrule it.
_MIN_Z_SCORE = 2.0


@dataclass(frozen=True)
class Selection:
    """The selected method and threshold.

    Attributes:
        method: The method's name.
        parameters: The fitted parameters of every method that was tried, by name.
        confidence: Each calibration item's confidence by the selected method.
        threshold: The lowest confidence that is accepted.
        certifying_items: The number of items that the threshold was set on.
        comparison: Every method's metrics on those items.
    """

    method: str
    parameters: dict[str, Parameters]
    confidence: Floats
    threshold: float
    certifying_items: int
    comparison: list[MethodResult]


def select_method(
    target: Target, evidence: Evidence, correct: Bools, allowed: Bools, groups: Groups, max_neighbors: int
) -> Selection:
    """Fit every method that the evidence allows, and select one with a threshold that meets the target.

    `allowed` marks the items that the gate's other rules leave open to acceptance.
    """
    names = [name for name, method in METHODS.items() if method.lacks(evidence) is None]
    if target.method not in ("auto", *names):
        raise InputError(
            f"The method {target.method} needs {METHODS[target.method].lacks(evidence)}. "
            'Give that, or use `method="auto"`.'
        )
    fit_rows, certify_rows = _split(target, groups)
    parameters, scores = {}, {}
    for name in names:
        parameters[name], scores[name] = METHODS[name].prepare(evidence, correct, fit_rows, max_neighbors)
    lowest = {name: METHODS[name].lowest_confidence(scores[name], correct, target.min_probability) for name in names}
    held_out = {name: values[certify_rows] for name, values in scores.items()}
    selector = _MethodSelector(
        target, held_out, lowest, correct[certify_rows], allowed[certify_rows], groups.take(certify_rows)
    )
    chosen, threshold = selector.for_coverage() if target.max_error is None else selector.for_error(target.max_error)
    return Selection(chosen, parameters, scores[chosen], threshold, len(certify_rows), selector.comparison())


def _split(target: Target, groups: Groups) -> tuple[Ints, Ints]:
    """Split the rows into those to fit on and those to certify on. Without a certificate, both are all rows."""
    rows = np.arange(len(groups.codes))
    if target.max_error is None:
        return rows, rows
    fit_rows = fit_indices(groups) if target.method == "auto" or METHODS[target.method].fit else rows[:0]
    return fit_rows, np.delete(rows, fit_rows)


@dataclass(frozen=True)
class _MethodSelector:
    """Compares the methods' scores on the certifying rows, and sets the threshold."""

    target: Target
    scores: dict[str, Floats]
    # For each method, the confidence under which a review is cheaper than the risk of a mistake.
    lowest: dict[str, float]
    correct: Bools
    allowed: Bools
    groups: Groups

    def _by_preference(self) -> list[str]:
        """Order the methods: those with a significantly lower AURC than the default, then it, then the rest."""
        if self.target.method != "auto":
            return [self.target.method]
        first, *others = self.scores
        costs = {name: _aurc_contributions(values, self.correct) for name, values in self.scores.items()}
        others.sort(key=lambda name: costs[name].sum())
        better = [name for name in others if _is_clearly_positive(costs[first] - costs[name])]
        return [*better, first, *(name for name in others if name not in better)]

    def for_coverage(self) -> tuple[str, float]:
        """Select the preferred method, with the threshold that accepts the target coverage."""
        name = self._by_preference()[0]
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

    def _first_certified(self, max_error: float) -> tuple[str, float] | None:
        """Find the most preferred method that certifies `max_error`, with its threshold.

        For "auto" the risk is divided among the methods, so that the guarantee covers the choice too.
        """
        first, *others = self.scores if self.target.method == "auto" else [self.target.method]
        risk = self.target.risk
        reserve = risk * _RISK_FOR_OTHERS / max(len(others), 1)
        # A risk too small to certify anything with is not worth keeping back.
        if not others or self.groups.effective_size(self.allowed) < 2 * min_items_to_certify(max_error, reserve):
            reserve = 0.0
        for name in self._by_preference():
            own = risk - reserve * len(others) if name == first else reserve
            if own and (threshold := self._certify(name, max_error, own)) is not None:
                return name, threshold
        return None

    def _certify(self, name: str, max_error: float, risk: float) -> float | None:
        """Find a method's laxest certified threshold that the cost of mistakes allows.

        It is always one of the tested thresholds: any other would carry no guarantee.
        """
        rows, scores = self.allowed, self.scores[name]
        thresholds = certified_thresholds(scores[rows], self.correct[rows], self.groups.take(rows), max_error, risk)
        return min(thresholds[thresholds >= self.lowest[name]].tolist(), default=None)

    def for_error(self, max_error: float) -> tuple[str, float]:
        """Select a method and threshold that certify `max_error`, or raise `NotCertified` with cause and remedy."""
        if found := self._first_certified(max_error):
            return found
        mistakes = pluralize(int((~self.correct).sum()), "mistake")
        cause = (
            f"An error of {percent(max_error)} cannot be certified from {describe_size(self.groups)} with {mistakes}"
        )
        if self.allowed.sum() < min_items_to_certify(max_error, self.target.risk):
            needed = items_needed(max_error, self.target.risk)
            cause += f", of which {self.allowed.sum():,} may be accepted: that takes {needed:,}"
        elif replace(self, lowest=dict.fromkeys(self.lowest, -math.inf))._first_certified(max_error):
            raise NotCertified(
                f"{cause}: too few predictions are right with the {percent(self.target.min_probability)} chance that "
                f"a mistake cost of {self.target.mistake_cost:g} asks for. Lower `mistake_cost`, or add items."
            )
        else:
            cause += ": even the most confident predictions are too few, or too often wrong"
        laxer = (float(f"{max_error * 1.12**step:.2g}") for step in range(1, 100))
        supported = next((error for error in laxer if error < 1 and self._first_certified(error)), None)
        remedy = f"These items support `max_error={supported}`. Use that, add items" if supported else "Add items"
        raise NotCertified(f"{cause}. {remedy}, {OTHERWISE}.")

    def comparison(self) -> list[MethodResult]:
        """Measure each method, with the coverage that it would certify given all of the risk."""
        results = []
        for name, values in self.scores.items():
            coverage = None
            if self.target.max_error is not None:
                threshold = self._certify(name, self.target.max_error, self.target.risk)
                coverage = 0.0 if threshold is None else float((self.allowed & (values >= threshold)).mean())
            gain, area = ncg(values, self.correct), aurc(values, self.correct)
            defined_gain = None if math.isnan(gain) else gain
            results.append(MethodResult(method=name, ncg=defined_gain, aurc=area, coverage=coverage))
        return results


def _aurc_contributions(scores: Floats, correct: Bools) -> Floats:
    """Compute each mistake's part of the AURC, up to a factor: minus the log of the coverage at which it enters."""
    return np.asarray(-np.log(1 - items_below(scores[~correct], np.sort(scores)) / len(scores)))


def _is_clearly_positive(differences: Floats) -> bool:
    size = len(differences)
    return size >= 5 and bool(differences.mean() > _MIN_Z_SCORE * differences.std(ddof=1) / size**0.5)
