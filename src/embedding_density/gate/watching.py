"""Reading new items for a drift test, with no labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Floats
from ..data.rows import NearestItems
from ..errors import count, some, warn
from ..index.index import Index
from ..scores.density import familiarity
from .decisions import judge, neighbors_needed
from .findings import Finding
from .grouping import in_base_set
from .interpreting import Interpreter
from .observing import Observed, Observer
from .signals import Signals, signals_of
from .spec import GateSpec

_SHOWN = 12


@dataclass(frozen=True)
class Unfamiliar:
    """The most unfamiliar of the counted items, for the report."""

    ids: list[str]
    contents: list[Any]
    familiarity: Floats
    nearest_items: NearestItems


@dataclass(frozen=True)
class Drift:
    """`items` were given; `counted` leaves out the unreadable, the repeated, and those in the base set."""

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
    stream_items: int | None = None
    alarm_at: int | None = None
    signals: Signals = field(default_factory=dict, repr=False)
    most_unfamiliar: Unfamiliar | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name not in ("signals", "most_unfamiliar")}
        return figures | {"findings": [vars(finding) for finding in self.findings]}


def observe(spec: GateSpec, observer: Observer) -> Observed:
    observed = observer.whole(neighbors_needed(spec))
    if observer.problems:
        names = some(observer.items.ids[position] for position in observer.problems)
        warn(f"The test leaves out {count(len(observer.problems), f'unreadable {observer.items.modality}')}: {names}.")
    return observed


def without_base_items(index: Index, observed: Observed) -> Observed:
    """Calibration left those out, so they would look like drift here."""
    return observed.take(~in_base_set(index, observed))


def read_signals(spec: GateSpec, interpreter: Interpreter, observed: Observed) -> Signals:
    evidence = interpreter.evidence(observed)
    if observed.outputs is None:
        return signals_of(evidence, spec.rule.support_scales, None, None, None)
    confidence, reasons = judge(spec.rule, evidence)
    return signals_of(evidence, spec.rule.support_scales, observed.outputs.kind, confidence, reasons == "accepted")


def most_unfamiliar(spec: GateSpec, observer: Observer, observed: Observed, signals: Signals) -> Unfamiliar:
    worst = np.argsort(signals["support"], kind="stable")[:_SHOWN]
    nearest = observer.index.blank_nearest(len(worst))
    listed = nearest.rows.shape[1]
    nearest.rows[:], nearest.distances[:] = observed.rows[worst, :listed], observed.distances[worst, :listed]
    items, positions = observer.items, observed.positions[worst]
    contents = [items.contents[position] if items.contents is not None else None for position in positions]
    p_values = familiarity(signals["support"][worst], np.sort(spec.reference.signals["support"]))
    return Unfamiliar([items.ids[position] for position in positions], contents, p_values, nearest)
