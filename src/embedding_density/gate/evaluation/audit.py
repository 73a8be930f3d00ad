"""Audit a gate: check its certificate against labels for a random sample of the accepted items."""

import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Bools
from ...data.group_names import read_groups
from ...data.items import Items, check_unique
from ...data.labels import Label, as_text, without_missing
from ...data.tables.read import Table, read_table
from ...errors import InputError, pluralize, preview, warn
from ...metrics.groups import Groups
from ...metrics.intervals import anytime_interval
from ..calibration.label_matching import grade_predictions, is_labeled, require_known_label
from ..decisions import Decisions
from ..spec import GateSpec
from .verdict import Verdict, verdict_of

_MAX_LABELS = 10_000_000
# As spreadsheets save them in English, German, French, Spanish and Italian.
_TRUE = {"true", "1", "1.0", "yes", "wahr", "vrai", "verdadero", "vero"}
_FALSE = {"false", "0", "0.0", "no", "falsch", "faux", "falso", ""}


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


@dataclass(frozen=True)
class _AuditRows:
    """The columns that an audit reads, from a table or from `Decisions`. `name` is for messages."""

    name: str
    gates: list[Label]
    ids: list[str]
    marked: Bools
    predictions: list[Label]
    labels: list[Label]
    groups: list[Label] | None


def audit(spec: GateSpec, table: Any, labels: Any, groups: Any) -> Audit:
    """Audit the marked and labeled rows of a table's path or of `Decisions`. All rows must be this gate's."""
    sheet = _read(table, labels, groups)
    foreign = sorted({gate or "(none)" for gate in sheet.gates} - {spec.id})
    if foreign:
        raise InputError(
            f"{sheet.name} has rows of the gate {preview(foreign)}, but this gate is {spec.id}. "
            "Audit each gate with its own rows."
        )
    if not sheet.marked.any():
        raise InputError(f"No row of {sheet.name} is marked for audit. Mark some by predicting with `audit_rate=0.05`.")
    labeled = is_labeled(spec.classes, sheet.labels)
    rows = np.flatnonzero(sheet.marked & labeled)
    check_unique([sheet.ids[row] for row in rows], sheet.name)
    true = [sheet.labels[row] or "" for row in rows]
    require_known_label(spec.classes, true)
    correct = grade_predictions(spec.classes, [sheet.predictions[row] or "" for row in rows], true)
    lacking, unmarked = int((sheet.marked & ~labeled).sum()), int((labeled & ~sheet.marked).sum())
    if lacking:
        warn(f"There is no label on {pluralize(lacking, 'marked row')}. Skipping the hard ones would flatter the gate.")
    if unmarked:
        warn(
            f"The labels on {pluralize(unmarked, 'row')} with no audit mark do not count: only marked "
            "rows are a random sample."
        )
    names = [sheet.groups and sheet.groups[row] for row in rows]
    return _measure(spec, ~correct, _group_by_name(names), lacking, unmarked)


def _group_by_name(names: list[Any]) -> Groups:
    """Group rows by their names. One with no name is a group by itself."""
    first_rows: dict[str | int, int] = {}
    return Groups.from_keys(np.array([first_rows.setdefault(name or row, row) for row, name in enumerate(names)], int))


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


def _read(table: Any, labels: Any, groups: Any) -> _AuditRows:
    """Read the audit's columns from a table's path, or from decisions and their labels."""
    if isinstance(table, str | os.PathLike) and labels is None:
        return _from_table(read_table(Path(table), key=("id",)), groups)
    if not isinstance(table, Decisions) or labels is None:
        raise InputError("Give the path of a table that has a label column, or decisions together with labels=.")
    items = Items(ids=table.id.tolist()).given(labels, groups=table.group if groups is None else groups)
    gates, predictions = table.gate.tolist(), as_text(table.prediction)
    return _AuditRows("The decisions", gates, items.ids, table.audit, predictions, items.labels or [], items.groups)


def _from_table(table: Table, groups: Any) -> _AuditRows:
    """Read the audit's columns from a table. A row that is not accepted does not count as marked."""
    gates, marked = table.text("gate"), _read_flags(table, "audit")
    if "accepted" in table:
        marked &= _read_flags(table, "accepted")
    ids = table.keys("id")
    groups = table.text("group") if groups is None and "group" in table else groups
    names = None if groups is None else read_groups(groups, ids)
    if "distance" in table:
        # Tables of several runs may be joined, and their ids may repeat for items that differ.
        distances = table.numbers("distance")
        ids = [f"{name} (distance {distance:.6g})" for name, distance in zip(ids, distances, strict=True)]
    labels = without_missing(table.text("label"))
    return _AuditRows(str(table.path), gates, ids, marked, table.text("prediction"), labels, names)


def _read_flags(table: Table, name: str) -> Bools:
    """Parse a column of true and false. An empty cell is false."""
    cells = [(cell or "").lower() for cell in table.text(name)]
    if strange := sorted(set(cells) - _TRUE - _FALSE):
        raise InputError(f"The {name} column of {table.path} holds {preview(strange)}. Write true or false there.")
    return np.array([cell in _TRUE for cell in cells])
