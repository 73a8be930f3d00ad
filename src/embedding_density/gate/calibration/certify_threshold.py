"""Certify the threshold: find those whose error is at most the target, by Learn-then-Test (Angelopoulos et al.).

Each threshold is a hypothesis, "the error above it exceeds the target", with an exact binomial test. Thresholds are
tested from strict to lax, and the first failure ends the run. Runs begin at several coverages, each with a fraction of
the risk. A run that reaches the next one's start hands its risk on (Wiens's fallback procedure), so the last threshold
is usually tested with nearly all of it.

The error is a fraction of rows, and the independent units are groups: a test divides its counts by the design effect,
which for independent rows is 1.

The scores must have been fixed without the labels that are passed here.
"""

import functools
import math

import numpy as np
from scipy.special import bdtr, betainc

from ...arrays import Bools, Floats
from ...metrics.groups import Groups
from ...metrics.selective import curve

# (coverage, fraction of the risk). Placed from the number of items alone, never from their labels.
_STARTS = ((0.2, 0.3), (0.4, 0.5), (0.7, 0.1), (1.0, 0.1))


def min_items_to_certify(max_error: float, risk: float) -> int:
    """Count the items that it takes to certify `max_error`, if all of them are right."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


@functools.lru_cache
def _plan_runs(items: int, max_error: float, risk: float) -> list[tuple[int, float]]:
    """Plan the runs: where each begins, as a number of accepted items, and the risk that it may spend."""
    (lowest, portion), *planned = _STARTS
    # Large sets can certify a small coverage too, so the first start's risk is spread downward.
    rungs = [lowest]
    while rungs[0] / 3 * items >= 3 * min_items_to_certify(max_error, risk):
        rungs.insert(0, rungs[0] / 3)
    starts, carried = [], 0.0
    for coverage, part in [*((rung, portion / len(rungs)) for rung in rungs), *planned]:
        carried += part * risk
        wanted = round(coverage * items)
        if coverage == 1:
            starts.append((items, carried))
        elif (
            1.5 * wanted >= min_items_to_certify(max_error, carried)
            and (at := _efficient_count_near(wanted, max_error, carried)) < items
        ):
            starts.append((at, carried))
            carried = 0.0
    return sorted(starts)


def _efficient_count_near(wanted: int, max_error: float, risk: float) -> int:
    """Find the item count nearest `wanted` at which one more mistake is just allowed, so that no risk is wasted."""
    reach = min_items_to_certify(max_error, risk)
    counts = np.arange(max(reach, wanted - reach) - 1, wanted + reach + 1)
    mistakes = np.arange(int(counts[-1] * max_error) + 1)[-int(4 * math.sqrt(counts[-1] * max_error) + 20) :]
    allowed = (bdtr(mistakes[:, None], counts, max_error) <= risk).sum(axis=0)
    steps = counts[1:][np.diff(allowed) > 0]
    return int(steps[np.abs(steps - wanted).argmin()]) if len(steps) else wanted


def certified_thresholds(confidence: Floats, correct: Bools, groups: Groups, max_error: float, risk: float) -> Floats:
    """Find all thresholds for `confidence >= threshold` that are certified together, so that any may be taken.

    With chance at least 1 - `risk`, none of them has a true error above `max_error`.
    """
    if len(confidence) < min_items_to_certify(max_error, risk):
        return np.empty(0)
    points = curve(confidence, correct)
    order, last_rows = np.argsort(-confidence), points.accepted - 1
    wrong, sizes = (counts[last_rows] for counts in groups.running_effective_counts(~correct, order))
    # The binomial distribution function, for counts that need not be whole.
    p_values = betainc(np.maximum(sizes - wrong, 1e-9), wrong + 1, 1 - max_error)
    effective_sizes = groups.running_effective_counts(np.zeros_like(correct), order)[1][last_rows]
    # A group adds most of its worth with its first rows, and a run that began there would end at one wrong row.
    progress = np.maximum.accumulate(
        np.minimum(effective_sizes, (effective_sizes + effective_sizes[-1] * points.coverage) / 2)
    )
    starts = _plan_runs(round(effective_sizes[-1]), max_error, risk)
    firsts = [*np.searchsorted(progress[:-1], [at - 1e-6 for at, _ in starts[:-1]]).tolist(), len(sizes) - 1]
    certified, available = np.zeros(len(sizes), bool), 0.0
    for first, end, (_, portion) in zip(firsts, [*firsts[1:], len(sizes)], starts, strict=True):
        available += portion
        passed = p_values[first:end] <= available * (1 + 1e-9)
        certified[first:end] = np.logical_and.accumulate(passed)
        available *= passed.all()
    return points.thresholds[certified]
