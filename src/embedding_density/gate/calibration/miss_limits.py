"""Certify `max_miss`: of the items that truly are a class, at most some fraction are accepted as another.

An answer is rejected if it is another class, and the protected class's probability reaches a cutoff. The cutoff is
certified as if the gate's threshold accepted everything, so it holds wherever that threshold is then set.
"""

import bisect
import math

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...data.classes import Classes
from ...errors import InputError, NotCertified, pluralize
from ...metrics.groups import Groups
from ...metrics.intervals import upper_bound
from .certify_threshold import min_items_to_certify
from .label_matching import named_codes
from .target import Target, percent

# No log-probability reaches this.
_NEVER = 1.0


def protected_rates(classes: Classes, target: Target) -> dict[int, float]:
    """Look up the code of each class in `max_miss`, with its rate."""
    codes = named_codes(classes, [name for name, _ in target.max_miss], "max_miss")
    if len(set(codes)) < len(codes):
        raise InputError("`max_miss` names one class twice. Give one rate for each.")
    return {code: rate for code, (_, rate) in zip(codes, target.max_miss, strict=True)}


def check_enough_of_each(classes: Classes, target: Target, true: Ints, groups: Groups) -> None:
    """Raise `NotCertified` if a protected class has too few items to certify its rate even with no miss."""
    for code, rate in protected_rates(classes, target).items():
        members, needed = groups.take(true == code), min_items_to_certify(rate, target.miss_risk)
        rows, size = len(members.codes), members.effective_size()
        if size >= needed:
            continue
        items = f"{pluralize(rows, 'labeled item')} of the class {classes.spelled[code]!r}"
        if members.count < rows:
            items += f" in {pluralize(members.count, 'group')} count as {math.floor(size):,} independent ones, and"
        supported = math.ceil(upper_bound(0, size, target.miss_risk) * 100) / 100
        otherwise = f", or ask for the {supported:g} that these support" if supported < 1 else ""
        raise NotCertified(
            f"{items} cannot certify a miss rate of {percent(rate)}: that takes at least {needed:,}. "
            f"Add items of that class{otherwise}."
        )


def certified_cutoff(log_probability: Floats, is_exposed: Bools, groups: Groups, rate: float, risk: float) -> float:
    """Find the highest cutoff under which few enough of one class's items lie.

    All arrays are of that class's items. `is_exposed` marks those that would otherwise be open to a wrong acceptance.
    """
    cutoffs = [*np.sort(log_probability[is_exposed]).tolist(), _NEVER]

    def fails(cutoff: float) -> bool:
        return upper_bound(*groups.effective_counts(is_exposed & (log_probability < cutoff)), risk) > rate * (1 + 1e-9)

    passed = bisect.bisect_left(cutoffs, True, key=fails)
    return float(cutoffs[passed - 1] if passed else np.finfo(np.float32).min)
