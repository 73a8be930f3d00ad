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
    """Either a coverage, or an error to certify. An accepted mistake costs as much as `mistake_cost` reviews."""

    method: str
    max_error: float | None
    coverage: float | None
    confidence_level: float
    mistake_cost: float = 1.0

    @classmethod
    def checked(
        cls,
        method: str,
        max_error: float | None,
        coverage: float | None,
        confidence_level: float,
        mistake_cost: float | None = None,
    ) -> Target:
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
        return cls(method, max_error, coverage, confidence_level, float(cost))

    @property
    def risk(self) -> float:
        return 1 - self.confidence_level

    @property
    def lowest_chance(self) -> float:
        """The chance of being right at which accepting costs as much as reviewing."""
        return 1 - 1 / self.mistake_cost

    def check_enough(self, groups: Groups, *, are_found: bool = False) -> None:
        """Refuse groups so few that they could miss the wholly wrong ones. Found groups may risk twice as much."""
        rows, worth = len(groups.codes), round(groups.effective_size())
        if self.max_error is None or worth >= min_items_to_certify(
            self.max_error, min(self.risk * (1 + are_found), 0.99)
        ):
            return
        items, remedy = pluralize(rows, "labeled item"), "Add items"
        if groups.count < rows:
            items += f" in {pluralize(groups.count, 'group')} count as {worth:,} independent ones, and"
            remedy = "Add items of other groups, name finer groups"
        raise NotCertified(
            f"{items} cannot certify an error of {percent(self.max_error)}: that takes at least "
            f"{self.items_needed():,}, all correct. {remedy}, raise `max_error`, {OTHERWISE}."
        )

    def items_needed(self) -> int:
        """Allowing for those that are unfamiliar, and those that a fit takes."""
        assert self.max_error is not None
        certifying = min_items_to_certify(self.max_error, self.risk)
        total = certifying
        while total - fit_size(total) - max(0, total // 100 - 1) < certifying:
            total += 1 + total // 2000
        return total


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"
