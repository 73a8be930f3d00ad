"""What a gate is calibrated to: a certified error and a cost of mistakes, or a coverage."""

import math
from dataclasses import dataclass
from numbers import Real

from ...errors import InputError, NotCertified, check_fraction, pluralize, warn
from ...metrics.groups import Groups
from ...scores.methods import METHODS
from .certify_threshold import min_items_to_certify
from .data_split import fit_size

DEFAULT_MAX_ERROR = 0.05
DEFAULT_MISTAKE_COST = 2.0
OTHERWISE = "or ask for `coverage`, which carries no guarantee"


@dataclass(frozen=True)
class Target:
    """The goal of a calibration.

    Attributes:
        method: The confidence method, or "auto".
        max_error: The error to certify, or None to calibrate to `coverage`.
        coverage: The fraction of items to accept. It is 1 beside `max_error`: as many as can be certified.
        confidence_level: The chance that the certificate holds.
        mistake_cost: The number of reviews that an accepted mistake costs.
    """

    method: str
    max_error: float | None
    coverage: float
    confidence_level: float
    mistake_cost: float

    @classmethod
    def checked(
        cls,
        method: str,
        max_error: float | None,
        coverage: float | None,
        confidence_level: float,
        mistake_cost: float | None = None,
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
        if coverage is not None or method == "density":
            if mistake_cost not in (None, 1):
                setting = '`method="density"`' if coverage is None else "`coverage`"
                warn(f"`mistake_cost` has no effect beside {setting}, which sets the threshold by itself.")
            cost = 1
        return cls(method, max_error, coverage or 1.0, confidence_level, float(cost))

    @property
    def risk(self) -> float:
        """The chance that the certificate may fail."""
        return 1 - self.confidence_level

    @property
    def min_probability(self) -> float:
        """The chance of being right at which accepting costs as much as reviewing."""
        return 1 - 1 / self.mistake_cost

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


def items_needed(max_error: float, risk: float) -> int:
    """Count the labeled items that it takes to certify `max_error`, allowing for unfamiliar ones and for the fit."""
    total = certifying = min_items_to_certify(max_error, risk)
    while total - fit_size(total) - max(0, total // 100 - 1) < certifying:
        total += 1 + total // 2000
    return total


def percent(fraction: float) -> str:
    return f"{fraction * 100:.3g}%"
