"""The widest coverage whose error is certified, by Learn-then-Test (Angelopoulos et al.).

Each threshold is a hypothesis, "the error above it exceeds the target", with an exact binomial
test. Thresholds are tested from strict to lax, and the first failure ends the run. Runs begin at
several coverages, each with a share of the risk. A run that reaches the next beginning hands its
share on (Wiens's fallback procedure), so the last threshold is usually tested with nearly all of it.

The error is a share of rows, and the independent units are groups: a test counts the rows as Kish's effective sample
size (Korn and Graubard), which for independent rows is their number.

The scores must have been fixed without the labels that are passed here.
"""

import functools
import math

import numpy as np
from scipy.special import bdtr, betainc

from ..arrays import Bools, Floats
from ..metrics.groups import Groups
from ..metrics.selective import curve

# (coverage, share of the risk). Placed from the number of items alone, never from their labels.
_STARTS = ((0.2, 0.3), (0.4, 0.5), (0.7, 0.1), (1.0, 0.1))


def fewest_items(max_error: float, risk: float) -> int:
    """How many items it takes to certify `max_error`, if all of them are right."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


@functools.lru_cache
def _starts(items: int, max_error: float, risk: float) -> list[tuple[int, float]]:
    """Where each run begins, as a number of accepted items, and the risk that it may spend."""
    (lowest, share), *planned = _STARTS
    # Large sets can certify a small coverage too, so the first share is spread downward.
    rungs = [lowest]
    while rungs[0] / 3 * items >= 3 * fewest_items(max_error, risk):
        rungs.insert(0, rungs[0] / 3)
    starts, carried = [], 0.0
    for coverage, part in [*((rung, share / len(rungs)) for rung in rungs), *planned]:
        carried += part * risk
        wanted = round(coverage * items)
        if coverage == 1:
            starts.append((items, carried))
        elif (
            1.5 * wanted >= fewest_items(max_error, carried) and (at := _best_near(wanted, max_error, carried)) < items
        ):
            starts.append((at, carried))
            carried = 0.0
    return sorted(starts)


def _best_near(wanted: int, max_error: float, risk: float) -> int:
    """The nearest count at which one more mistake is just allowed, so that the test wastes no risk."""
    reach = fewest_items(max_error, risk)
    counts = np.arange(max(reach, wanted - reach) - 1, wanted + reach + 1)
    mistakes = np.arange(int(counts[-1] * max_error) + 1)[-int(4 * math.sqrt(counts[-1] * max_error) + 20) :]
    allowed = (bdtr(mistakes[:, None], counts, max_error) <= risk).sum(axis=0)
    steps = counts[1:][np.diff(allowed) > 0]
    return int(steps[np.abs(steps - wanted).argmin()]) if len(steps) else wanted


def certified_thresholds(confidence: Floats, correct: Bools, groups: Groups, max_error: float, risk: float) -> Floats:
    """Find all thresholds for `confidence >= threshold` that are certified together, so that any may be taken."""
    if len(confidence) < fewest_items(max_error, risk):
        return np.empty(0)
    points = curve(confidence, correct)
    sizes = groups.running_effective_sizes(np.argsort(-confidence))[points.accepted - 1]
    wrong = points.wrong * (sizes / points.accepted)
    # The binomial distribution function, for counts that need not be whole.
    p_values = betainc(np.maximum(sizes - wrong, 1e-9), wrong + 1, 1 - max_error)
    starts = _starts(round(sizes[-1]), max_error, risk)
    firsts = np.searchsorted(np.maximum.accumulate(sizes[:-1]), [at for at, _ in starts[:-1]]).tolist()
    firsts.append(len(sizes) - 1)
    certified, available = np.zeros(len(sizes), bool), 0.0
    for first, end, (_, share) in zip(firsts, [*firsts[1:], len(sizes)], starts, strict=True):
        available += share
        passed = p_values[first:end] <= available * (1 + 1e-9)
        certified[first:end] = np.logical_and.accumulate(passed)
        available *= passed.all()
    return points.thresholds[certified]
