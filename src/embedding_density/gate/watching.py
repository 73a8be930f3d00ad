"""Reading new items for a drift test, with no labels. Batches and streams both begin and end here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects
from ..data.rows import LISTED_NEIGHBORS, NearestItems
from ..errors import count, some, warn
from ..index.index import Index
from ..scores.density import familiarity
from .base_set import in_base_set
from .decisions import judge, neighbors_needed
from .findings import Finding
from .grouping import Groupable
from .interpreting import Interpreter
from .observing import Observed, Observer
from .signals import Signals, joined, rows_of, signals_of
from .spec import GateSpec

_SHOWN = 12
_ARRAYS = ("positions", "ids", "is_new", "rows", "distances")


@dataclass(frozen=True)
class Unfamiliar:
    """The most unfamiliar of the counted items, for the report."""

    ids: list[str]
    contents: list[Any]
    familiarity: Floats
    nearest_items: NearestItems


@dataclass(frozen=True)
class Drift:
    """The result of a drift test.

    Of the `items` that were given, the test leaves out the unreadable, the base set's and the `unsampled`. The others
    form `counted` groups that are new to it, and `repeated` of them belong to a group that was counted already.
    """

    drifted: bool
    p_value: float
    alpha: float
    items: int
    counted: int
    repeated: int
    in_base_set: int
    unreadable: int
    gate: str
    findings: list[Finding]
    groups_named: bool
    unsampled: int = 0
    stream_items: int | None = None
    alarm_at: int | None = None
    signals: Signals = field(default_factory=dict, repr=False)
    most_unfamiliar: Unfamiliar | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name not in ("signals", "most_unfamiliar")}
        return figures | {"findings": [vars(finding) for finding in self.findings]}


@dataclass(frozen=True)
class Watched:
    """Readable items with their signals and their listed neighbors.

    Only those that are new are tested: calibration left the base set's own out, so they would look like drift.
    """

    positions: Ints
    ids: Objects
    is_new: Bools
    rows: Ints
    distances: Floats
    signals: Signals
    groupable: Groupable

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, kept: Ints | Bools) -> Watched:
        arrays = {name: getattr(self, name)[kept] for name in _ARRAYS}
        return Watched(signals=rows_of(self.signals, kept), groupable=self.groupable.take(kept), **arrays)

    @staticmethod
    def joined(parts: Sequence[Watched]) -> Watched:
        return Watched(
            signals=joined(*(part.signals for part in parts)),
            groupable=Groupable.joined([part.groupable for part in parts]),
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS},
        )


def observe(spec: GateSpec, observer: Observer) -> Iterator[Observed]:
    yield from observer.chunks(neighbors_needed(spec))
    if 0 < len(observer.problems) < len(observer.items):
        names = some(observer.items.ids[position] for position in observer.problems)
        warn(f"The test leaves out {count(len(observer.problems), f'unreadable {observer.items.noun}')}: {names}.")


def watch(spec: GateSpec, interpreter: Interpreter, index: Index, parts: Iterable[Observed]) -> list[Watched]:
    watched = []
    for part in parts:
        assert part.ids is not None
        rows, distances = part.rows[:, :LISTED_NEIGHBORS].copy(), part.distances[:, :LISTED_NEIGHBORS].copy()
        signals, groupable = read_signals(spec, interpreter, part), Groupable.of(index, part)
        watched.append(
            Watched(part.positions, part.ids, ~in_base_set(index, part), rows, distances, signals, groupable)
        )
    return watched


def read_signals(spec: GateSpec, interpreter: Interpreter, observed: Observed) -> Signals:
    evidence = interpreter.evidence(observed)
    if observed.outputs is None:
        return signals_of(evidence, spec.rule.support_scales, None, None, None)
    confidence, reasons = judge(spec.rule, evidence)
    return signals_of(evidence, spec.rule.support_scales, observed.outputs.kind, confidence, reasons == "accepted")


def summarize(
    spec: GateSpec, observer: Observer, parts: Sequence[Watched], counted: Sequence[Watched], **verdict: Any
) -> Drift:
    """Join a test's `verdict` with the counts of its items. `counted` has one row for each group that it counted."""
    new, groups = sum(int(part.is_new.sum()) for part in parts), sum(map(len, counted))
    return Drift(
        items=len(observer.items),
        counted=groups,
        repeated=new - groups,
        in_base_set=sum(map(len, parts)) - new,
        unreadable=len(observer.problems),
        gate=spec.id,
        groups_named=observer.items.groups is not None,
        most_unfamiliar=_most_unfamiliar(spec, observer, counted) if groups else None,
        **verdict,
    )


def _most_unfamiliar(spec: GateSpec, observer: Observer, parts: Sequence[Watched]) -> Unfamiliar:
    def worst_of(part: Watched) -> Watched:
        return part.take(np.argsort(part.signals["support"], kind="stable")[:_SHOWN])

    worst, items = worst_of(Watched.joined(list(map(worst_of, parts)))), observer.items
    nearest = replace(observer.index.blank_nearest(0), rows=worst.rows, distances=worst.distances)
    contents = [items.contents[position] if items.contents is not None else None for position in worst.positions]
    p_values = familiarity(worst.signals["support"], np.sort(spec.reference.signals["support"]))
    return Unfamiliar(worst.ids.tolist(), contents, p_values, nearest)
