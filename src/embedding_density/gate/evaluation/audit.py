"""Audit a gate: check its certificate against labels for a random sample of the accepted items."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...arrays import Bools, Ints
from ...data.group_names import read_groups
from ...data.labels import Label
from ...data.tables.decision_tables import DecisionTables
from ...errors import InputError, pluralize, warn
from ...metrics.groups import Groups
from ...metrics.intervals import anytime_interval
from ..calibration.label_matching import is_labeled, require_known_label, warn_of_unknown_labels
from ..spec import GateSpec
from .audit_labels import match_labels
from .verdict import Verdict, verdict_of

_MAX_LABELS = 10_000_000


@dataclass(frozen=True)
class Audit:
    """The error rate that an audit measured, and its verdict on the certificate. `Gate.audit` makes one.

    Attributes:
        verdict: "holds", "violated" or "too few labels". None for a gate with no certificate.
        error: The error rate on the marked rows that have a label, or NaN if there are none.
        interval: Its confidence interval, which stays valid if labels are added and the audit is repeated.
        confidence_level: The interval's level: the certificate's, or else 0.95.
        max_error: The certified error, if any.
        labeled: The number of marked rows that have a label.
        wrong: The number of mistakes among them.
        groups: The number of groups that they form.
        more_labels: With too few labels, about how many more would decide. None otherwise, or if out of reach.
        marked_without_label: The number of marked rows that still lack a label.
        labeled_without_mark: The number of labeled rows that do not count, since they were not marked.
        gate: The gate's id.

    Example:
        >>> result = gate.audit(gate.predict(x_new, logits=z_new, audit_rate=0.5), labels=y_new)
        >>> result.interval[0] <= result.error <= result.interval[1]
        True
    """

    verdict: Verdict | None
    error: float
    interval: tuple[float, float]
    confidence_level: float
    max_error: float | None
    labeled: int
    wrong: int
    groups: int
    more_labels: int | None
    marked_without_label: int
    labeled_without_mark: int
    gate: str

    def __repr__(self) -> str:
        return f"Audit(verdict={self.verdict!r}, error={self.error:.3g}, labeled={self.labeled}, wrong={self.wrong})"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain values, as the `audit` command prints them in JSON.

        Returns:
            Every attribute, by name.

        Example:
            >>> gate.audit(gate.predict(x_new, logits=z_new, audit_rate=0.5), labels=y_new).to_dict()["max_error"]
            0.05
        """
        return asdict(self)


class AuditSample:
    """The rows of some tables that are marked for an audit, ready to be measured as their labels come."""

    def __init__(self, spec: GateSpec, tables: DecisionTables, groups: Any = None) -> None:
        self._spec, self.rows = spec, tables.distinct(np.flatnonzero(tables.marked))
        predictions = [cell for table in tables.tables for cell in table.text("prediction")]
        self._predictions = np.array([predictions[row] or "" for row in self.rows], object)
        names = read_groups(tables.text("group") if groups is None else groups, tables.ids)
        # The same content under the same id is always drawn alike, so its rows are not independent.
        keys = [(names and names[row]) or (tables.ids[row], tables.digests[row]) for row in self.rows]
        codes: dict[Any, int] = {}
        self._groups = Groups.from_keys(np.array([codes.setdefault(key, len(codes)) for key in keys], int))

    def measure(self, labels: list[Label], unmarked: int = 0) -> Audit:
        """Audit the rows, given a label or None for each. `unmarked` other rows have a label too."""
        classes = self._spec.classes
        labeled = is_labeled(classes, labels)
        correct = classes.agree(
            self._predictions[labeled].tolist(), [labels[at] or "" for at in np.flatnonzero(labeled)]
        )
        return _measure(self._spec, ~correct, self._groups.take(labeled), int((~labeled).sum()), unmarked)


def audit(spec: GateSpec, decisions: Any, labels: Any, groups: Any) -> Audit:
    """Audit the marked and labeled rows of one or more tables of decisions. All rows must be this gate's."""
    tables = DecisionTables(decisions, spec.id)
    if not tables.marked.any():
        raise InputError(
            f"No row of {tables.name} is marked for audit. Mark some by predicting with `audit_rate=0.05`."
        )
    found, are_reviewed = match_labels(tables, labels)
    sample, labeled = AuditSample(spec, tables, groups), is_labeled(spec.classes, found)
    true = _agreed_labels(tables, found, labeled, sample.rows)
    require_known_label(spec.classes, true)
    warn_of_unknown_labels(spec.classes, list(filter(None, true)))
    result = sample.measure(true, int((labeled & ~tables.marked).sum()))
    if result.marked_without_label:
        warn(
            f"There is no label on {pluralize(result.marked_without_label, 'marked row')}. "
            "Skipping the hard ones would flatter the gate."
        )
    if result.labeled_without_mark and not are_reviewed:
        warn(
            f"The labels on {pluralize(result.labeled_without_mark, 'row')} with no audit mark do not count: only "
            "marked rows are a random sample."
        )
    return result


def _agreed_labels(tables: DecisionTables, labels: list[Label], labeled: Bools, rows: Ints) -> list[Label]:
    """Give the label of each of the `rows`, from any repeat of it. Repeats whose labels differ are refused."""
    agreed: dict[tuple[str, str], Label] = {}
    for row in np.flatnonzero(labeled & tables.marked).tolist():
        if agreed.setdefault((tables.ids[row], tables.digests[row]), labels[row]) != labels[row]:
            raise InputError(
                f"{tables.ids[row]!r} is in {tables.name} more than once, with different labels. Keep one."
            )
    return [agreed.get((tables.ids[row], tables.digests[row])) for row in rows.tolist()]


def _measure(spec: GateSpec, is_wrong: Bools, groups: Groups, lacking: int, unmarked: int) -> Audit:
    """Compute the interval and the verdict. `lacking` marked rows have no label, and `unmarked` ones have one."""
    wrong, total = groups.effective_counts(is_wrong)
    certificate = spec.certificate
    level, target = (certificate.confidence_level, certificate.max_error) if certificate else (0.95, None)
    bounds = anytime_interval(wrong, total, level, target or 0.1)
    verdict = None if target is None else verdict_of(bounds, target)
    more = None
    if target is not None and verdict == "too few labels":
        accepted = spec.reference.signals["accepted"]
        # A few labels say little about the error, so the calibration set's own counts for ten more.
        expected = (wrong + 10 * float((~spec.reference.correct[accepted]).mean())) / (total + 10)
        more = _labels_to_decide(wrong, total, expected, level, target)
        more = more and round(more * (len(is_wrong) / total if total else 1))
    error, counts = wrong / total if total else math.nan, (len(is_wrong), int(is_wrong.sum()), groups.count)
    return Audit(verdict, error, bounds, level, target, *counts, more, lacking, unmarked, spec.id)


def _labels_to_decide(wrong: float, total: float, expected: float, level: float, target: float) -> int | None:
    """Estimate how many more independent labels a verdict takes, if their error rate is as `expected`."""
    more = 1
    while more < _MAX_LABELS:
        bounds = anytime_interval(wrong + round(expected * more), total + more, level, target)
        if verdict_of(bounds, target) != "too few labels":
            return more
        more = math.ceil(more * 1.05)
    return None
