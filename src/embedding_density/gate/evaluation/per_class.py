"""Metrics for each predicted class, true class or value of a column. The certificate says nothing about these."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import Bools, Floats, Ints, Objects
from ...data.items import Items
from ...data.labels import as_text, one_per_item
from ...errors import InputError, preview
from ...metrics.groups import Groups
from ...metrics.intervals import interval, lower_bound


@dataclass(frozen=True)
class Outcomes:
    """The result for each measured item.

    `top_probability` is None without the classifier's scores, and `labels` for a format 1 gate's calibration set.
    `correct` is of the gate's answers, and `original_correct` of the classifier's own predictions.
    """

    predictions: Objects
    confidence: Floats
    top_probability: Floats | None
    accepted: Bools
    correct: Bools
    original_correct: Bools
    labels: Objects | None
    groups: Groups


@dataclass(frozen=True)
class ClassResult:
    """The metrics of one predicted class or other value, with 95% intervals. `error` is NaN if nothing is accepted."""

    name: str
    items: int
    accepted: int
    wrong: int
    coverage: float
    coverage_interval: tuple[float, float]
    error: float
    error_interval: tuple[float, float]
    far_above_target: bool


@dataclass(frozen=True)
class TrueClassResult:
    """The metrics of one true class. `missed` items were accepted as another class, most often `accepted_as`."""

    name: str
    items: int
    accepted: int
    missed: int
    coverage: float
    miss_rate: float
    miss_rate_interval: tuple[float, float]
    accepted_as: str | None
    often_missed: bool


def read_slices(items: Items, by: Any) -> Objects:
    """Get each item's value to measure by, as text: from the source's column named `by`, or as `by` gives them."""
    if isinstance(by, str):
        columns: dict[str, Any] = {"label": items.labels, "group": items.groups}
        columns |= {name.lower(): cells for name, cells in items.carried.items()}
        if (found := columns.get(by.strip().lower())) is None:
            others = f", only {preview(items.carried, 8)}" if items.carried else ". Give a table that has one"
            raise InputError(f"{items.name} has no column {by!r} to measure by{others}.")
        by = found if isinstance(found, list) else found.to_pylist()
    else:
        items.check_order_known(by)
    values = as_text(one_per_item(by, items.ids, "by"))
    return np.array([(value or "").strip() or "(none)" for value in values], object)


def by_value(outcomes: Outcomes, values: Objects, target: float | None) -> list[ClassResult]:
    """Measure the items of each of their `values`, such as the predicted class, most doubtful first.

    Without a `target` error, each is compared with the error of all accepted items.
    """
    groups, accepted, wrong = outcomes.groups, outcomes.accepted, ~outcomes.correct
    classes, results = dict(_rows_by_name(values)), []
    target = _overall_error(outcomes) if target is None else target
    for name, rows in classes.items():
        taken = rows[accepted[rows]]
        mistakes, effective = int(wrong[taken].sum()), groups.effective_counts(wrong, taken)
        results.append(
            ClassResult(
                name=name,
                items=len(rows),
                accepted=len(taken),
                wrong=mistakes,
                coverage=len(taken) / len(rows),
                coverage_interval=interval(*groups.effective_counts(accepted, rows)),
                error=mistakes / len(taken) if len(taken) else float("nan"),
                error_interval=interval(*effective),
                far_above_target=_is_far_above(*effective, target, len(classes)),
            )
        )
    return sorted(results, key=lambda result: (not result.far_above_target, -result.error_interval[0], result.name))


def by_true_class(outcomes: Outcomes, target: float | None) -> list[TrueClassResult]:
    """Measure each true class, most often missed first.

    A rare class can be missed nearly always while the overall error stays low.
    """
    if outcomes.labels is None:
        return []
    missed = outcomes.accepted & ~outcomes.correct
    classes, results = dict(_rows_by_name(outcomes.labels)), []
    target = _overall_error(outcomes) if target is None else target
    for name, rows in classes.items():
        accepted, effective = int(outcomes.accepted[rows].sum()), outcomes.groups.effective_counts(missed, rows)
        mistaken_for = Counter(map(str, outcomes.predictions[rows[missed[rows]]]))
        results.append(
            TrueClassResult(
                name=name,
                items=len(rows),
                accepted=accepted,
                missed=mistaken_for.total(),
                coverage=accepted / len(rows),
                miss_rate=mistaken_for.total() / len(rows),
                miss_rate_interval=interval(*effective),
                accepted_as=max(mistaken_for, key=mistaken_for.__getitem__, default=None),
                often_missed=_is_far_above(*effective, target, len(classes)),
            )
        )
    return sorted(results, key=lambda result: (not result.often_missed, -result.miss_rate_interval[0], result.name))


def _rows_by_name(names: Objects) -> Iterator[tuple[str, Ints]]:
    """Pair each distinct name with its rows."""
    distinct, codes, sizes = np.unique(names.astype(str), return_inverse=True, return_counts=True)
    return zip(distinct.tolist(), np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1]), strict=True)


def _overall_error(outcomes: Outcomes) -> float:
    return int((outcomes.accepted & ~outcomes.correct).sum()) / max(int(outcomes.accepted.sum()), 1)


def _is_far_above(hits: float, total: float, target: float, classes: int) -> bool:
    """Tell whether a rate is at least twice the target, and significantly above it."""
    # Among many classes some look bad by chance, so the 5% is divided between them.
    return hits >= 2 * target * total and lower_bound(hits, total, 0.05 / classes) > target
