"""One test of a batch against the calibration set."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, Ints
from ...errors import InputError, check_fraction, pluralize, warn
from ...metrics.groups import Groups
from ...scores.find_groups import BURST_SIZE
from ...scores.ranks import ranks
from ..evidence import EvidenceBuilder
from ..features import FeatureExtractor
from ..groups import MAX_GROUPED
from ..signals import Signals, joined, rows_of
from ..spec import GateSpec
from .input_faults import UnreadableTest, stuck_input
from .permutation import Statistic, adjusted_p_values, smallest_p_value
from .result import Drift, finding
from .samples import DriftSample, extract_for_drift, summarize, to_drift_samples
from .signal_table import WATCHED, by_finding, watched_values

MIN_ALPHA = 1e-4
_SMALL_BATCH = 20
# Two samples of this size already show a shift of a fraction of a percent.
_LARGEST_SAMPLE = 10_000


def check_alpha(alpha: float) -> None:
    check_fraction("alpha", alpha)
    if alpha < MIN_ALPHA:
        raise InputError(f"alpha must be at least {MIN_ALPHA}, but it is {alpha}.")


def detect_batch_drift(
    spec: GateSpec, evidence_builder: EvidenceBuilder, extractor: FeatureExtractor, alpha: float
) -> Drift:
    given, extractor = len(extractor.items), extractor.subsample(MAX_GROUPED)
    parts = to_drift_samples(spec, evidence_builder, extractor.index, extract_for_drift(spec, extractor))
    findings = [UnreadableTest().update(spec, len(extractor.problems), len(extractor.items), alpha, is_last=True)]
    if not findings[0].moved:
        extractor.check_any_read()
    counted, signals, reference = [], {}, spec.reference
    if parts:
        parts = [batch := DriftSample.joined(parts)]
        groups = batch.groupable.groups(extractor.index, reference.usual_distance)
        findings.append(stuck_input(spec, groups.codes, batch.ids, len(batch)))
        signals, groups = rows_of(batch.signals, batch.is_new), groups.take(batch.is_new)
        counted = [batch.take(np.flatnonzero(batch.is_new)[groups.first_rows])]
        if not (refusal := _refusal(extractor.items.name, groups, reference.groups.count, alpha)):
            p_values = compare((reference.signals, signals), (reference.groups, groups), alpha)
            classes = spec.classes.spelled
            findings[:0] = [
                finding(name, p, alpha, reference.signals, signals, classes) for name, p in p_values.items()
            ]
        elif not any(found.moved for found in findings):
            raise InputError(refusal)
    findings.sort(key=lambda found: found.p_value)
    p_value = findings[0].p_value
    verdict = {"drifted": p_value <= alpha, "p_value": p_value, "alpha": alpha, "findings": findings}
    result = summarize(spec, extractor, parts, counted, signals=signals if any(counted) else {}, **verdict)
    return replace(result, items=given, unsampled=given - result.items)


def _refusal(source: str, groups: Groups, reference: int, alpha: float) -> str | None:
    """Say why a batch cannot be compared with `reference` calibration groups, if so."""

    # Several signals share alpha, so the most extreme batch must be able to reach a fraction of it.
    def can_reach(size: int) -> bool:
        return size > 1 and smallest_p_value(reference + size, size) <= alpha / 10

    rows = len(groups.codes)
    if not rows:
        return f"Every item of {source} is in the base set. Test new items for drift."
    batch = f"A batch of {pluralize(rows, 'item')}" + (
        f" in {pluralize(groups.count, 'group')}" if groups.count < rows else ""
    )
    if not can_reach(groups.count):
        needed = next((size for size in range(1, 1000) if can_reach(size)), None)
        remedy = f"Give at least {needed} independent ones" if needed else "Calibrate on more items"
        return (
            f"{batch} is too small to reach alpha {alpha} against "
            f"{pluralize(reference, 'independent calibration item')}. {remedy}, "
            "or collect batches in a monitor with `state`."
        )
    if groups.count < _SMALL_BATCH:
        warn(
            f"{batch} is too small to show any but gross drift. "
            "Give more, or collect batches in a monitor with `state`."
        )
    return None


def compare(signals: tuple[Signals, Signals], groups: tuple[Groups, Groups], alpha: float) -> dict[str, float]:
    """Test a reference and a batch, in that order, by permuting whole groups.

    Gives each finding's p-value, adjusted so that all of them together keep to any alpha.
    """
    random = np.random.default_rng(0)
    # As many rows of every group on both sides, or a mean would vary more on one side without any drift.
    per_group = int(min(BURST_SIZE, *(np.quantile(side.sizes, 0.25) for side in groups)))
    drawn = [side.sample(per_group, random) for side in groups]
    most = _LARGEST_SAMPLE // per_group
    drawn = [random.choice(rows, most, replace=False) if len(rows) > most else rows for rows in drawn]
    pooled = joined(*(rows_of(side, rows.ravel()) for side, rows in zip(signals, drawn, strict=True)))
    boundary, total = len(drawn[0]), sum(map(len, drawn))
    batch_is_smaller = 2 * boundary >= total
    sample = np.arange(boundary, total) if batch_is_smaller else np.arange(boundary)
    watched = watched_values(pooled, pooled)
    sign = 1 if batch_is_smaller else -1
    statistics = [_statistic(WATCHED[name].test, values, per_group, sign) for name, values in watched.items()]
    shares = np.array([WATCHED[name].batch_share for name in watched])
    adjusted = adjusted_p_values(statistics, shares, sample, total, alpha)
    return by_finding(dict(zip(watched, adjusted.tolist(), strict=True)))


def _statistic(test: str, values: Floats, per_group: int, sign: int) -> Statistic:
    """`sign` is -1 if the draws stand for the reference, so that the batch is what they leave."""
    if test == "frequencies":
        return _chi_square(values[::per_group].astype(int))
    # The log of the rank stresses the lowest values, where a few unseen items show. The rank gives Mann-Whitney.
    scores = -np.log(ranks(values)) if test == "low tail" else ranks(values)
    means = (scores - scores.mean()).reshape(-1, per_group).mean(axis=1)
    if test == "low tail":
        return lambda draws: sign * means[draws].sum(axis=1)
    return lambda draws: np.abs(means[draws].sum(axis=1))


def _chi_square(predicted: Ints) -> Statistic:
    _, codes, totals = np.unique(predicted, return_inverse=True, return_counts=True)

    def statistic(draws: Ints) -> Floats:
        cells = codes[draws] + len(totals) * np.arange(len(draws))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(draws) * len(totals)).reshape(len(draws), -1)
        expected = totals * draws.shape[1] / len(codes)
        return np.asarray(((counts - expected) ** 2 / expected).sum(axis=1))

    return statistic
