"""Checking the certificate against labels for a random share of the accepted items."""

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
from ..calibration.label_matching import require_known_label, warn_of_unknown_labels
from ..predict import Decisions
from ..spec import GateSpec
from .verdict import Verdict, verdict_of

_MOST_LABELS = 10_000_000
# As spreadsheets save them in English, German, French, Spanish and Italian.
_TRUE = {"true", "1", "1.0", "yes", "wahr", "vrai", "verdadero", "vero"}
_FALSE = {"false", "0", "0.0", "no", "falsch", "faux", "falso", ""}


@dataclass(frozen=True)
class Audit:
    """`verdict` is None for a gate with no certificate. `more_labels` is an estimate, or None if out of reach."""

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

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class _Sheet:
    name: str
    gates: list[Label]
    ids: list[str]
    marked: Bools
    predictions: list[Label]
    labels: list[Label]
    groups: list[Label] | None


def audit(spec: GateSpec, table: Any, labels: Any, groups: Any) -> Audit:
    sheet = _read(table, labels, groups)
    foreign = sorted({gate or "(none)" for gate in sheet.gates} - {spec.id})
    if foreign:
        raise InputError(
            f"{sheet.name} has rows of the gate {preview(foreign)}, but this gate is {spec.id}. "
            "Audit each gate with its own rows."
        )
    if not sheet.marked.any():
        raise InputError(f"No row of {sheet.name} is marked for audit. Mark some by predicting with `audit_rate=0.05`.")
    labeled = np.array(list(map(bool, spec.classes.without_placeholders(sheet.labels))))
    rows = np.flatnonzero(sheet.marked & labeled)
    check_unique([sheet.ids[row] for row in rows], sheet.name)
    true = [sheet.labels[row] or "" for row in rows]
    require_known_label(spec.classes, true)
    correct = spec.classes.agree([sheet.predictions[row] or "" for row in rows], true)
    warn_of_unknown_labels(spec.classes, [label for label, right in zip(true, correct, strict=True) if not right])
    lacking, unmarked = int((sheet.marked & ~labeled).sum()), int((labeled & ~sheet.marked).sum())
    if lacking:
        warn(f"There is no label on {pluralize(lacking, 'marked row')}. Skipping the hard ones would flatter the gate.")
    if unmarked:
        warn(
            f"The labels on {pluralize(unmarked, 'row')} with no audit mark do not count: only marked "
            "rows are a random sample."
        )
    names = [sheet.groups and sheet.groups[row] for row in rows]
    return _judge(spec, ~correct, _by_name(names), lacking, unmarked)


def _by_name(names: list[Any]) -> Groups:
    """Group rows by their names. One with no name is a group by itself."""
    first_rows: dict[str | int, int] = {}
    return Groups.from_keys(np.array([first_rows.setdefault(name or row, row) for row, name in enumerate(names)], int))


def _judge(spec: GateSpec, is_wrong: Bools, groups: Groups, lacking: int, unmarked: int) -> Audit:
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
    more = 1
    while more < _MOST_LABELS:
        bounds = anytime_interval(wrong + round(expected * more), total + more, level, target)
        if verdict_of(bounds, target) != "too few labels":
            return more
        more = math.ceil(more * 1.05)
    return None


def _read(table: Any, labels: Any, groups: Any) -> _Sheet:
    if isinstance(table, str | os.PathLike) and labels is None:
        return _from_table(read_table(Path(table), key=("id",)), groups)
    if not isinstance(table, Decisions) or labels is None:
        raise InputError("Give the path of a table that has a label column, or decisions together with labels=.")
    items = Items(ids=table.id.tolist()).given(labels, groups=table.group if groups is None else groups)
    assert items.labels is not None
    predictions = as_text(table.prediction)
    return _Sheet("The decisions", table.gate.tolist(), items.ids, table.audit, predictions, items.labels, items.groups)


def _from_table(table: Table, groups: Any) -> _Sheet:
    gates, marked = table.text("gate"), _flags(table, "audit")
    if "accepted" in table:
        marked &= _flags(table, "accepted")
    ids = table.keys("id")
    groups = table.text("group") if groups is None and "group" in table else groups
    names = None if groups is None else read_groups(groups, ids)
    if "distance" in table:
        # Tables of several runs may be joined, and their ids may repeat for items that differ.
        ids = [
            f"{name} (distance {distance:.6g})" for name, distance in zip(ids, table.numbers("distance"), strict=True)
        ]
    labels = without_missing(table.text("label"))
    return _Sheet(str(table.path), gates, ids, marked, table.text("prediction"), labels, names)


def _flags(table: Table, name: str) -> Bools:
    cells = [(cell or "").lower() for cell in table.text(name)]
    if strange := sorted(set(cells) - _TRUE - _FALSE):
        raise InputError(f"The {name} column of {table.path} holds {preview(strange)}. Write true or false there.")
    return np.array([cell in _TRUE for cell in cells])
