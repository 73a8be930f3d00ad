"""The drift test for one batch: a permutation test of its signals against the calibration set's."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, Ints
from ...errors import InputError, check_fraction, pluralize, warn
from ...metrics.groups import Groups
from ...scores.find_groups import BURST_SIZE
from ...scores.ranks import ranks
from ..features import FeatureExtractor
from ..groups import MAX_GROUPED, describe_size
from ..pipeline import Pipeline
from ..signals import Signals, concat_signals, take_signals
from .input_faults import UnreadableTest, detect_stuck_input
from .permutation import Statistic, adjusted_p_values, smallest_p_value
from .result import Drift, describe_finding
from .samples import DriftSample, TestedInput, build_result, extract_readable, to_drift_samples
from .signal_table import DRIFT_SIGNALS, by_finding, drift_values

MIN_ALPHA = 1e-4
# Fewer groups than this get a warning.
_SMALL_BATCH_GROUPS = 20
# Two samples of this size already show a shift of a fraction of a percent.
_MAX_SAMPLE_ROWS = 10_000


def check_alpha(alpha: float) -> None:
    """Refuse an alpha that is no fraction, or too small for a permutation test to resolve."""
    check_fraction("alpha", alpha)
    if alpha < MIN_ALPHA:
        raise InputError(f"alpha must be at least {MIN_ALPHA}, but it is {alpha}.")


def detect_batch_drift(pipeline: Pipeline, extractor: FeatureExtractor, alpha: float) -> Drift:
    """Test the extractor's items for drift and for input faults.

    A batch that cannot be compared is refused, unless an input fault already explains it.
    """
    spec, given, extractor = pipeline.spec, len(extractor.items), extractor.subsample(MAX_GROUPED)
    parts = to_drift_samples(pipeline, extract_readable(spec, extractor))
    findings = [UnreadableTest().update(spec, len(extractor.problems), len(extractor.items), alpha, is_last=True)]
    if not findings[0].moved:
        extractor.check_any_read()
    counted, signals, reference, design_effect = [], {}, spec.reference, 1.0
    if parts:
        parts = [batch := DriftSample.concat(parts)]
        groups = batch.grouping.groups(extractor.base_set, reference.usual_distance)
        findings.append(detect_stuck_input(spec, groups.codes, batch.ids, len(batch)))
        signals, groups = take_signals(batch.signals, batch.is_new), groups.take(batch.is_new)
        counted = [batch.take(np.flatnonzero(batch.is_new)[groups.first_rows])]
        design_effect = len(groups.codes) / max(groups.effective_size(), 1)
        if not (refusal := _refusal(extractor.items.name, groups, reference.groups.count, alpha)):
            p_values = compare((reference.signals, signals), (reference.groups, groups), alpha)
            findings[:0] = [describe_finding(name, p, alpha, spec, signals) for name, p in p_values.items()]
        elif not any(found.moved for found in findings):
            raise InputError(refusal)
    findings.sort(key=lambda found: found.p_value)
    p_value = findings[0].p_value
    verdict = {"drifted": p_value <= alpha, "p_value": p_value, "alpha": alpha, "findings": findings}
    verdict |= pipeline.estimator.estimate(signals, design_effect)._asdict()
    tested = TestedInput.of(extractor)
    result = build_result(pipeline, tested, parts, counted, signals=signals if any(counted) else {}, **verdict)
    return replace(result, items=given, unsampled=given - result.items)


def _refusal(source: str, groups: Groups, reference: int, alpha: float) -> str | None:
    """Say why a batch cannot be compared with `reference` calibration groups, if so. Warn of a small one."""

    # Alpha is divided among the signals, so the most extreme batch must be able to reach a fraction of it.
    def can_reach(size: int) -> bool:
        return size > 1 and smallest_p_value(reference + size, size) <= alpha / 10

    if not groups.count:
        return f"Every item of {source} is in the base set. Test new items for drift."
    batch = f"A batch of {describe_size(groups)}"
    if not can_reach(groups.count):
        needed = next((size for size in range(1, 1000) if can_reach(size)), None)
        remedy = f"Give at least {needed} independent ones" if needed else "Calibrate on more items"
        return (
            f"{batch} is too small to reach alpha {alpha} against "
            f"{pluralize(reference, 'independent calibration item')}. {remedy}, "
            "or collect batches in a monitor with `state`."
        )
    if groups.count < _SMALL_BATCH_GROUPS:
        warn(
            f"{batch} is too small to show any but gross drift. "
            "Give more, or collect batches in a monitor with `state`."
        )
    return None


def compare(signals: tuple[Signals, Signals], groups: tuple[Groups, Groups], alpha: float) -> dict[str, float]:
    """Run a permutation test of (reference, batch) that moves whole groups.

    It returns each finding's p-value, adjusted for the family-wise error rate.
    """
    random = np.random.default_rng(0)
    # As many rows of every group on both sides, or a mean would vary more on one side without any drift.
    per_group = int(min(BURST_SIZE, *(np.quantile(side.sizes, 0.25) for side in groups)))
    drawn = [side.sample(per_group, random) for side in groups]
    max_groups = _MAX_SAMPLE_ROWS // per_group
    drawn = [random.choice(rows, max_groups, replace=False) if len(rows) > max_groups else rows for rows in drawn]
    pooled = concat_signals(*(take_signals(side, rows.ravel()) for side, rows in zip(signals, drawn, strict=True)))
    boundary, total = len(drawn[0]), sum(map(len, drawn))
    batch_is_smaller = 2 * boundary >= total
    sample = np.arange(boundary, total) if batch_is_smaller else np.arange(boundary)
    tested = drift_values(pooled, pooled)
    sign = 1 if batch_is_smaller else -1
    statistics = [_statistic(DRIFT_SIGNALS[name].test, values, per_group, sign) for name, values in tested.items()]
    weights = np.array([DRIFT_SIGNALS[name].batch_weight for name in tested])
    adjusted = adjusted_p_values(statistics, weights, sample, total, alpha)
    return by_finding(dict(zip(tested, adjusted.tolist(), strict=True)))


def _statistic(test: str, values: Floats, per_group: int, sign: int) -> Statistic:
    """Make the test statistic for one signal's pooled values, which have `per_group` rows for each group.

    `sign` is -1 if the permutations draw the reference's side, and 1 if they draw the batch's.
    """
    if test == "frequencies":
        return _chi_square(values[::per_group].astype(int))
    # The log of the rank stresses the lowest values, where a few unseen items show. The rank gives Mann-Whitney.
    scores = -np.log(ranks(values)) if test == "low tail" else ranks(values)
    means = (scores - scores.mean()).reshape(-1, per_group).mean(axis=1)
    if test == "low tail":
        return lambda draws: sign * means[draws].sum(axis=1)
    return lambda draws: np.abs(means[draws].sum(axis=1))


def _chi_square(predicted: Ints) -> Statistic:
    """Make Pearson's chi-square statistic for a draw's class counts against those of the pool."""
    _, codes, totals = np.unique(predicted, return_inverse=True, return_counts=True)

    def statistic(draws: Ints) -> Floats:
        cells = codes[draws] + len(totals) * np.arange(len(draws))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(draws) * len(totals)).reshape(len(draws), -1)
        expected = totals * draws.shape[1] / len(codes)
        return np.asarray(((counts - expected) ** 2 / expected).sum(axis=1))

    return statistic
