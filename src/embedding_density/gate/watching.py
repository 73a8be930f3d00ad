"""Reading new items for a drift test, with no labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..data.rows import LISTED_NEIGHBORS, NearestItems
from ..errors import count, some, warn
from ..index.index import Index
from ..scores.density import familiarity
from . import observing
from .decisions import judge, neighbors_needed
from .findings import FAR_OUT, Finding
from .grouping import in_base_set
from .interpreting import Interpreter
from .observing import Observed, Observer
from .signals import Signals, joined, rows_of, signals_of
from .spec import GateSpec

_SHOWN = 12
# In standard deviations of support, beyond every calibration item. In the benchmarks' suites, at most 3 ordinary items
# in 10,000 lie that far beyond 250 others.
_FOREIGN_BEYOND = 1.0
_SHARE_WORTH_A_WARNING, _FEWEST_WORTH_A_WARNING = 0.2, 12


@dataclass(frozen=True)
class Unfamiliar:
    """The most unfamiliar of the counted items, for the report."""

    ids: list[str]
    contents: list[Any]
    familiarity: Floats
    nearest_items: NearestItems


@dataclass(frozen=True)
class Drift:
    """`items` were given; `counted` leaves out the unreadable, the repeated, the base set's and the `unsampled`."""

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
    """Items with their signals. Of what was observed, only the vectors and the listed neighbors are kept."""

    observed: Observed
    signals: Signals

    def __len__(self) -> int:
        return len(self.observed)

    def take(self, kept: Ints | Bools) -> Watched:
        return Watched(self.observed.take(kept), rows_of(self.signals, kept))

    @staticmethod
    def joined(parts: Sequence[Watched]) -> Watched:
        return Watched(observing.joined([part.observed for part in parts]), joined(*(part.signals for part in parts)))


def observe(spec: GateSpec, observer: Observer) -> Iterator[Observed]:
    yield from observer.chunks(neighbors_needed(spec))
    observer.check_any_read()
    if observer.problems:
        names = some(observer.items.ids[position] for position in observer.problems)
        warn(f"The test leaves out {count(len(observer.problems), f'unreadable {observer.items.noun}')}: {names}.")


def watch(spec: GateSpec, interpreter: Interpreter, index: Index, parts: Iterable[Observed]) -> list[Watched]:
    """Without the base set's own items: calibration left those out, so they would look like drift here."""
    watched = []
    for part in parts:
        if len(new := part.take(~in_base_set(index, part))):
            rows, distances = new.rows[:, :LISTED_NEIGHBORS].copy(), new.distances[:, :LISTED_NEIGHBORS].copy()
            kept = Observed(new.positions, new.vectors, new.digests, rows, distances, None)
            watched.append(Watched(kept, read_signals(spec, interpreter, new)))
    return watched


def foreign(spec: GateSpec, part: Watched) -> Bools:
    return np.asarray(part.signals["support"] < spec.reference.signals["support"].min() - _FOREIGN_BEYOND)


def far_out(spec: GateSpec, parts: Sequence[Watched]) -> int:
    reference = np.sort(spec.reference.signals["support"])
    return sum(int((familiarity(part.signals["support"], reference) <= FAR_OUT).sum()) for part in parts)


def warn_of_far_repeats(far_repeats: int, items: int) -> None:
    """Embeddings cannot tell frames of one odd scene from many items of one very uniform kind."""
    if far_repeats >= max(_FEWEST_WORTH_A_WARNING, _SHARE_WORTH_A_WARNING * items):
        warn(
            f"{far_repeats:,} of the {items:,} items lie far from the base set, but so near each other that they count "
            "as repeats. If they are different items, that is drift. Look at them with: predict --report"
        )


def read_signals(spec: GateSpec, interpreter: Interpreter, observed: Observed) -> Signals:
    evidence = interpreter.evidence(observed)
    if observed.outputs is None:
        return signals_of(evidence, spec.rule.support_scales, None, None, None)
    confidence, reasons = judge(spec.rule, evidence)
    return signals_of(evidence, spec.rule.support_scales, observed.outputs.kind, confidence, reasons == "accepted")


def most_unfamiliar(spec: GateSpec, observer: Observer, parts: Sequence[Watched]) -> Unfamiliar:
    def worst_of(part: Watched) -> Watched:
        return part.take(np.argsort(part.signals["support"], kind="stable")[:_SHOWN])

    worst = worst_of(Watched.joined(list(map(worst_of, parts))))
    nearest = replace(observer.index.blank_nearest(0), rows=worst.observed.rows, distances=worst.observed.distances)
    items, positions = observer.items, worst.observed.positions
    contents = [items.contents[position] if items.contents is not None else None for position in positions]
    p_values = familiarity(worst.signals["support"], np.sort(spec.reference.signals["support"]))
    return Unfamiliar([items.ids[position] for position in positions], contents, p_values, nearest)
