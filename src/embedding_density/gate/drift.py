"""One test of a batch against the calibration set."""

import numpy as np

from ..arrays import Floats, Ints
from ..errors import InputError, check_share, count, warn
from ..scores.ranks import ranks
from .findings import finding
from .grouping import MOST_GROUPED, first_of_groups
from .interpreting import Interpreter
from .observing import Observer
from .permutation import Statistic, adjusted_p_values, smallest_p_value
from .signals import Signals, joined, rows_of, typicality
from .spec import GateSpec
from .watching import Drift, Watched, far_out, foreign, most_unfamiliar, observe, warn_of_far_repeats, watch

SMALLEST_ALPHA = 1e-4
_SMALL_BATCH = 20
# Two samples of this size already show a shift of a fraction of a percent.
_LARGEST_SAMPLE = 10_000
# How the false alarms are divided. A few unseen items are the hardest thing to notice.
_SHARES = {
    "unseen": 0.25,
    "unseen_with_logits": 0.35,
    "familiarity": 0.05,
    "top_probability": 0.1,
    "logit_spread": 0.05,
    "confidence": 0.05,
    "acceptance": 0.05,
    "class_mix": 0.1,
}
_RANKED = {
    "familiarity": "support",
    "top_probability": "top_probability",
    "logit_spread": "logit_spread",
    "confidence": "confidence",
    "acceptance": "accepted",
}


def check_alpha(alpha: float) -> None:
    check_share("alpha", alpha)
    if alpha < SMALLEST_ALPHA:
        raise InputError(f"alpha must be at least {SMALLEST_ALPHA}, but it is {alpha}.")


def drift_of_batch(spec: GateSpec, interpreter: Interpreter, observer: Observer, alpha: float) -> Drift:
    given, observer = len(observer.items), observer.at_most(MOST_GROUPED)
    sampled = len(observer.items)
    parts = watch(spec, interpreter, observer.index, observe(spec, observer))
    readable = sum(map(len, parts))
    if not readable:
        raise InputError(f"Every item of {observer.items.name} is in the base set. Test new items for drift.")
    new = Watched.joined(parts)
    counted = new.take(first_of_groups(observer.index, new.observed, spec.reference.usual_distance, foreign(spec, new)))
    signals, reference = counted.signals, spec.reference.signals
    _check_size(len(counted), readable, len(spec.reference.correct), alpha)
    p_values = compare(reference, signals, alpha)
    findings = [finding(name, p, alpha, reference, signals, spec.classes.spelled) for name, p in p_values.items()]
    p_value = min(p_values.values())
    if p_value > alpha:
        warn_of_far_repeats(far_out(spec, parts) - far_out(spec, [counted]), readable)
    return Drift(
        drifted=p_value <= alpha,
        p_value=p_value,
        alpha=alpha,
        items=given,
        counted=len(counted),
        repeated=readable - len(counted),
        in_base_set=sampled - len(observer.problems) - readable,
        unreadable=len(observer.problems),
        gate=spec.id,
        findings=sorted(findings, key=lambda found: found.p_value),
        unsampled=given - sampled,
        signals=signals,
        most_unfamiliar=most_unfamiliar(spec, observer, [counted]),
    )


def _check_size(counted: int, readable: int, reference: int, alpha: float) -> None:
    # Several signals share alpha, so the most extreme batch must be able to reach a fraction of it.
    def can_reach(size: int) -> bool:
        return size > 1 and smallest_p_value(reference + size, size) <= alpha / 10

    batch = f"A batch of {count(counted, 'distinct item')}"
    batch += f" (and {count(readable - counted, 'near-duplicate')})" if readable > counted else ""
    if not can_reach(counted):
        needed = next((size for size in range(1, 1000) if can_reach(size)), None)
        remedy = f"Give at least {needed}" if needed else "Calibrate on more items"
        raise InputError(
            f"{batch} is too small to reach alpha {alpha} against {count(reference, 'calibration item')}. "
            f"{remedy}, or collect batches with --state."
        )
    if counted < _SMALL_BATCH:
        warn(f"{batch} is too small to show any but gross drift. Give more, or collect batches with --state.")


def compare(reference: Signals, batch: Signals, alpha: float) -> dict[str, float]:
    """Each watched signal's p-value, adjusted so that all of them together keep to any alpha."""
    random = np.random.default_rng(0)
    sizes = [len(signals["support"]) for signals in (reference, batch)]
    samples = [
        rows_of(signals, random.choice(size, _LARGEST_SAMPLE, replace=False)) if size > _LARGEST_SAMPLE else signals
        for signals, size in zip((reference, batch), sizes, strict=True)
    ]
    pooled, boundary = joined(*samples), len(samples[0]["support"])
    total = len(pooled["support"])
    batch_is_smaller = 2 * boundary >= total
    sample = np.arange(boundary, total) if batch_is_smaller else np.arange(boundary)
    statistics = _statistics(pooled, sign=1 if batch_is_smaller else -1)
    shares = np.array([_SHARES[name] for name in statistics])
    adjusted = adjusted_p_values(list(statistics.values()), shares, sample, total, alpha)
    p_values = dict(zip(statistics, adjusted.tolist(), strict=True))
    p_values["familiarity"] = min(
        p_values["familiarity"], p_values.pop("unseen"), p_values.pop("unseen_with_logits", 1.0)
    )
    return p_values


def _statistics(pooled: Signals, sign: int) -> dict[str, Statistic]:
    """`sign` is -1 if the draws stand for the reference, so that the batch is what they leave."""
    statistics = {"unseen": _far_tail(typicality(pooled, pooled, with_logits=False), sign)}
    if "energy" in pooled:
        statistics["unseen_with_logits"] = _far_tail(typicality(pooled, pooled, with_logits=True), sign)
    statistics |= {name: _rank_shift(pooled[signal]) for name, signal in _RANKED.items() if signal in pooled}
    if "predicted" in pooled:
        statistics["class_mix"] = _chi_square(pooled["predicted"])
    return statistics


def _far_tail(values: Floats, sign: int) -> Statistic:
    """The log of the rank stresses the lowest values, where a few unseen items show."""
    strangeness = -np.log(ranks(values))
    strangeness -= strangeness.mean()
    return lambda draws: sign * strangeness[draws].sum(axis=1)


def _rank_shift(values: Floats) -> Statistic:
    """Mann-Whitney, in either direction."""
    centered = ranks(values) - (len(values) + 1) / 2
    return lambda draws: np.abs(centered[draws].sum(axis=1))


def _chi_square(predicted: Ints) -> Statistic:
    _, codes, totals = np.unique(predicted, return_inverse=True, return_counts=True)

    def statistic(draws: Ints) -> Floats:
        cells = codes[draws] + len(totals) * np.arange(len(draws))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(draws) * len(totals)).reshape(len(draws), -1)
        expected = totals * draws.shape[1] / len(codes)
        return np.asarray(((counts - expected) ** 2 / expected).sum(axis=1))

    return statistic
