"""What a gate is calibrated to: a certified error and a cost of mistakes, or a coverage; and limits on misses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...data.labels import as_text
from ...errors import InputError, NotCertified, check_fraction, pluralize, warn
from ...metrics.groups import Groups
from ...scores.methods import METHODS
from .certify_threshold import min_items_to_certify
from .data_split import fit_size

DEFAULT_MAX_ERROR = 0.05
DEFAULT_MISTAKE_COST = 2.0
OTHERWISE = "or ask for `coverage`, which states the error that it can certify"


@dataclass(frozen=True)
class Target:
    """The goal of a calibration.

    Attributes:
        method: The confidence method, or "auto".
        max_error: The error to certify, or None to calibrate to `coverage`.
        coverage: The fraction of items to accept. It is 1 beside `max_error`: as many as can be certified.
        confidence_level: The chance that the certificate holds.
        mistake_cost: The number of reviews that an accepted mistake costs.
        max_miss: Pairs of a class's name and the fraction of its items that may be accepted as another class.
        corrections: Whether the gate answers with the joint opinion's class.
    """

    method: str
    max_error: float | None
    coverage: float
    confidence_level: float
    mistake_cost: float
    max_miss: tuple[tuple[str, float], ...] = ()
    corrections: bool = False

    @classmethod
    def checked(
        cls,
        method: str,
        max_error: float | None,
        coverage: float | None,
        confidence_level: float,
        mistake_cost: float | None = None,
        max_miss: Mapping[Any, float] | None = None,
        *,
        corrections: bool = False,
    ) -> Target:
        """Validate a user's arguments, and fill in the defaults."""
        if method != "auto" and method not in METHODS:
            raise InputError(f"The method must be auto, {', '.join(METHODS)}; not {method!r}.")
        check_fraction("The confidence level", confidence_level)
        if coverage is None:
            max_error = DEFAULT_MAX_ERROR if max_error is None else max_error
            check_fraction("The maximum error", max_error)
        elif max_error is not None:
            raise InputError("Give either `max_error` or `coverage`, not both: each settles the other.")
        else:
            check_fraction("The coverage", coverage, one=True)
        cost = DEFAULT_MISTAKE_COST if mistake_cost is None else mistake_cost
        if not isinstance(cost, Real) or not 1 <= cost < math.inf:
            raise InputError(f"The mistake cost is a number of reviews, and must be at least 1, but it is {cost!r}.")
        if (coverage is not None or method == "density") and mistake_cost not in (None, 1):
            setting = '`method="density"`' if coverage is None else "`coverage`"
            warn(f"`mistake_cost` has no effect beside {setting}, which sets the threshold by itself.")
        limits = _checked_miss_rates({} if max_miss is None else max_miss)
        return cls(method, max_error, coverage or 1.0, confidence_level, float(cost), limits, bool(corrections))

    @property
    def reads_joint_opinion(self) -> bool:
        """Whether the joint opinion takes part in the decisions."""
        return self.corrections or bool(self.max_miss)

    @property
    def risk(self) -> float:
        """The chance that the bound on the error may fail. Limits on misses take half of the certificate's."""
        return (1 - self.confidence_level) / (2 if self.max_miss else 1)

    @property
    def miss_risk(self) -> float:
        """The chance that one limit on misses may fail."""
        return self.risk / len(self.max_miss)

    @property
    def applied_cost(self) -> float:
        """The cost of a mistake, or 1 where the threshold is set without it."""
        return 1.0 if self.max_error is None or self.method == "density" else self.mistake_cost

    @property
    def min_probability(self) -> float:
        """The chance of being right at which accepting costs as much as reviewing."""
        return 1 - 1 / self.applied_cost

    def check_enough(self, groups: Groups, *, are_found: bool = False) -> None:
        """Raise `NotCertified` if the groups are too few to certify `max_error` even with no mistake.

        With `are_found`, the groups come from clustering, which may join too much, so this check allows twice the risk.
        """
        rows, effective_size = len(groups.codes), round(groups.effective_size())
        risk = min(self.risk * (1 + are_found), 0.99)
        if self.max_error is None or effective_size >= min_items_to_certify(self.max_error, risk):
            return
        items, remedy = pluralize(rows, "labeled item"), "Add items"
        if groups.count < rows:
            items += f" in {pluralize(groups.count, 'group')} count as {effective_size:,} independent ones, and"
            remedy = "Add items of other groups, name finer groups"
        raise NotCertified(
            f"{items} cannot certify an error of {percent(self.max_error)}: that takes at least "
            f"{items_needed(self.max_error, self.risk):,}, all correct. {remedy}, raise `max_error`, {OTHERWISE}."
        )


def _checked_miss_rates(max_miss: Mapping[Any, float]) -> tuple[tuple[str, float], ...]:
    if not isinstance(max_miss, Mapping):
        raise InputError(f"`max_miss` gives a rate for each class, such as {{'defect': 0.05}}, but it is {max_miss!r}.")
    names = as_text(np.fromiter(max_miss, object))
    for name, rate in zip(names, max_miss.values(), strict=True):
        check_fraction(f"The miss rate of {name!r}", rate)
    return tuple((name or "", float(rate)) for name, rate in zip(names, max_miss.values(), strict=True))


def items_needed(max_error: float, risk: float) -> int:
    """Count the labeled items that it takes to certify `max_error`, allowing for unfamiliar ones and for the fit."""
    total = certifying = min_items_to_certify(max_error, risk)
    while total - fit_size(total) - max(0, total // 100 - 1) < certifying:
        total += 1 + total // 2000
    return total


def percent(fraction: float) -> str:
    return f"{fraction * 100:.3g}%"
