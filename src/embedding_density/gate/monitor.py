"""Watching a stream of items, with a false-alarm rate that holds however often it is asked."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Bools, Ints
from ..data.files import PathLike
from ..errors import check_share
from . import observing
from .anytime import Bettor, Ranker
from .findings import Finding, finding
from .grouping import leading, radii
from .monitor_state import Alarm, MonitorState, locked, read_state, write_state
from .observing import Observed
from .signals import Signals, joined, rows_of, typicality
from .watching import Drift, Watched, far_out, foreign, most_unfamiliar, observe, warn_of_far_repeats, watch

if TYPE_CHECKING:
    from .gate import Gate

REPEAT_WINDOW = 100_000
NEAR_DUPLICATE_WINDOW = 1000
_DESCRIBED_ITEMS = 200
# Each bet's share of alpha, and the signal that it speaks for.
_BETS = {
    "familiarity": (0.25, "familiarity"),
    "familiarity_with_logits": (0.25, "familiarity"),
    "top_probability": (0.125, "top_probability"),
    "logit_spread": (0.075, "logit_spread"),
    "confidence": (0.1, "confidence"),
    "accepted": (0.075, "acceptance"),
    "predicted": (0.125, "class_mix"),
}


class Monitor:
    """Made by `gate.monitor()`.

    If the stream and the calibration set are independent draws from one distribution, the chance
    of ever raising an alarm, over any number of items, is at most `alpha`.
    """

    def __init__(self, gate: Gate, alpha: float, state: PathLike | None) -> None:
        check_share("alpha", alpha)
        self._gate, self.alpha = gate, alpha
        self._path = None if state is None else Path(state)
        self._rankers = {name: Ranker(values) for name, values in self._watched(gate.spec.reference.signals).items()}
        self._state = MonitorState(
            gate=gate.id,
            seen=np.empty(0, np.uint64),
            vectors=np.empty((0, gate.index.dimensions), np.float32),
            radii=np.empty(0, np.float32),
        )
        self._reload()

    @property
    def drifted(self) -> bool:
        """Stays true until `reset`."""
        return self._state.alarm is not None

    @property
    def p_value(self) -> float:
        """Valid whenever it is read. It never rises until `reset`."""
        return min(self._p_values(self._state).values(), default=1.0)

    @property
    def items(self) -> int:
        """How many have been counted since the last reset."""
        return self._state.counted

    def update(self, source: Any, *, reset: bool = False, **outputs: Any) -> Drift:
        """Take more items, in any form that `gate.predict` does. The classifier's outputs are optional.

        With `reset`, they begin a new stream; if they cannot be read, the old one is kept.
        """
        gate = self._gate
        observer = gate.observer(source, outputs, optional=True)
        parts = watch(gate.spec, gate.interpreter, gate.index, observe(gate.spec, observer))
        new, far = sum(map(len, parts)), far_out(gate.spec, parts)
        with self._changing() as state:
            if reset:
                state.clear()
            self._count(state, parts)
        counted = sum(map(len, parts))
        if not self.drifted:
            warn_of_far_repeats(far - far_out(gate.spec, parts), new)
        return Drift(
            drifted=self.drifted,
            p_value=self.p_value,
            alpha=self.alpha,
            items=len(observer.items),
            counted=counted,
            repeated=new - counted,
            in_base_set=len(observer.items) - len(observer.problems) - new,
            unreadable=len(observer.problems),
            gate=gate.id,
            findings=self._current_findings(),
            stream_items=state.counted,
            alarm_at=state.alarm.at if state.alarm else None,
            signals=state.recent_signals,
            most_unfamiliar=most_unfamiliar(gate.spec, observer, parts) if counted else None,
        )

    def add(self, parts: Sequence[Observed]) -> None:
        """Items that the gate has embedded and searched already, while it decided on them."""
        by_form = defaultdict(list)
        for part in parts:
            by_form[bool(part.digests), part.outputs and part.outputs.form].append(part)
        gate = self._gate
        watched = [
            watch(gate.spec, gate.interpreter, gate.index, [observing.joined(alike)]) for alike in by_form.values()
        ]
        with self._changing() as state:
            for alike in watched:
                self._count(state, alike)

    def status(self) -> dict[str, Any]:
        alarm = self._state.alarm
        return {
            "drifted": self.drifted,
            "p_value": self.p_value,
            "alpha": self.alpha,
            "gate": self._gate.id,
            "stream_items": self.items,
            "alarm_at": alarm.at if alarm else None,
            "findings": list(map(vars, self._current_findings())),
        }

    def reset(self) -> None:
        """Clear the alarm and the evidence, and begin a new stream."""
        with self._changing() as state:
            state.clear()

    def _reload(self) -> None:
        if self._path and self._path.exists():
            self._state = read_state(self._path, self._gate.id)

    @contextmanager
    def _changing(self) -> Iterator[MonitorState]:
        """A copy of the state, which takes its place only if all goes well."""
        with locked(self._path) if self._path else nullcontext():
            self._reload()
            bettors = {name: bettor.model_copy() for name, bettor in self._state.bettors.items()}
            state = self._state.model_copy(update={"bettors": bettors})
            yield state
            if self._path:
                write_state(state, self._path)
            self._state = state

    def _count(self, state: MonitorState, parts: list[Watched]) -> None:
        """Leaves only the counted items in `parts`, which may be too large to copy."""
        ends = np.cumsum([len(part) for part in parts])
        is_new = _first_seen(state, parts)
        for number, part in enumerate(parts):
            unseen = np.flatnonzero(is_new[ends[number] - len(part) : ends[number]])
            parts[number] = part.take(self._not_near_recent(state, part, unseen))
        if any(parts):
            self._bet(state, joined(*(part.signals for part in parts)))

    def _not_near_recent(self, state: MonitorState, part: Watched, among: Ints) -> Bools:
        spec, observed, kept = self._gate.spec, part.observed, np.zeros(len(part), bool)
        usual, compared = spec.reference.usual_distance, 2 * NEAR_DUPLICATE_WINDOW
        reach = radii(self._gate.index, observed, usual, compared, foreign(spec, part))
        for start in range(0, len(among), NEAR_DUPLICATE_WINDOW):
            rows, settled = among[start : start + NEAR_DUPLICATE_WINDOW], len(state.vectors)
            vectors = np.concatenate([state.vectors, observed.vectors[rows]])
            reaches = np.concatenate([state.radii, reach[rows]])
            leads, state.repeated_lately = leading(vectors, reaches, settled, state.repeated_lately)
            kept[rows] = leads[settled:]
            state.vectors, state.radii = (array[leads][-NEAR_DUPLICATE_WINDOW:] for array in (vectors, reaches))
        return kept

    def _watched(self, signals: Signals) -> Signals:
        reference = self._gate.spec.reference.signals
        watched = {name: signals[name] for name in _BETS if name in signals and name in reference}
        watched["familiarity"] = typicality(signals, reference, with_logits=False)
        if "energy" in signals and "energy" in reference:
            watched["familiarity_with_logits"] = typicality(signals, reference, with_logits=True)
        return watched

    def _bet(self, state: MonitorState, signals: Signals) -> None:
        size = len(signals["support"])
        random = np.random.default_rng([int(state.seen[-1]), state.counted])
        # A folder comes sorted by class or by name, and that order is not drift.
        signals = rows_of(signals, random.permutation(size))
        for name, values in self._watched(signals).items():
            if name not in state.bettors:
                state.bettors[name] = Bettor.fresh(len(self._gate.spec.reference.correct))
            state.bettors[name].update(self._rankers[name].bins(values, random.random(size)))
        state.counted += size
        earlier = state.recent_signals if state.recent_signals.keys() == signals.keys() else rows_of(signals, slice(0))
        state.recent_signals = rows_of(joined(earlier, signals), slice(-_DESCRIBED_ITEMS, None))
        if state.alarm is None and min(self._p_values(state).values()) <= self.alpha:
            state.alarm = Alarm(at=state.counted, findings=self._findings(state))

    def _p_values(self, state: MonitorState) -> dict[str, float]:
        total = sum(_BETS[name][0] for name in self._rankers)
        p_values: dict[str, float] = {}
        for name, bettor in state.bettors.items():
            share, signal = _BETS[name]
            p_values[signal] = min(p_values.get(signal, 1.0), math.exp(-bettor.log_peak) * total / share)
        return p_values

    def _current_findings(self) -> list[Finding]:
        return self._state.alarm.findings if self._state.alarm else self._findings(self._state)

    def _findings(self, state: MonitorState) -> list[Finding]:
        """Described from the latest items."""
        spec, recent = self._gate.spec, state.recent_signals
        described = {"familiarity", *(_BETS[name][1] for name in _BETS if name in recent)}
        found = [
            finding(signal, p_value, self.alpha, spec.reference.signals, recent, spec.classes.spelled)
            for signal, p_value in self._p_values(state).items()
            if signal in described
        ]
        return sorted(found, key=lambda each: each.p_value)


def _first_seen(state: MonitorState, parts: list[Watched]) -> Bools:
    """Which items repeat neither a recent one, nor an earlier one of these."""
    hashes = np.frombuffer(b"".join(content[:8] for part in parts for content in part.observed.identities()), "<u8")
    is_new = np.zeros(len(hashes), bool)
    is_new[np.unique(hashes, return_index=True)[1]] = True
    is_new &= ~np.isin(hashes, state.seen)
    state.seen = np.concatenate([state.seen, hashes[is_new]])[-REPEAT_WINDOW:]
    return is_new
