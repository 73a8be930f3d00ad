"""Watching a stream of items, with a false-alarm rate that holds however often it is asked."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats
from ...data.argument_types import GroupNames, ItemValues
from ...data.read_outputs import given_outputs
from ...data.storage.atomic import PathLike
from ...errors import check_fraction, warn
from ...index.index import Source
from ..features import Features
from ..features import joined as join_features
from ..groups import Groupable, in_blocks
from ..pipeline import Pipeline
from ..signals import Signals, joined, rows_of
from .input_faults import largest_ordinary_group, stuck_input
from .martingale import Martingale, Ranker
from .monitor_state import Alarm, MonitorState, locked, read_state, write_state
from .result import DESCRIBED_ITEMS, Drift, Finding, finding
from .samples import DriftSample, extract_for_drift, summarize, to_drift_samples
from .signal_table import WATCHED, by_finding, watched_values

# How long a group is remembered by its name or exact content, in distinct keys; and by its embeddings, in rows.
KEY_WINDOW = 100_000
ROW_WINDOW = 1000


class Monitor:
    """Made by `gate.monitor()`.

    If the groups of the stream and of the calibration set are independent draws from one distribution, the chance
    of ever raising an alarm, over any number of items, is at most `alpha`.
    """

    def __init__(self, pipeline: Pipeline, alpha: float, state: PathLike | None) -> None:
        check_fraction("alpha", alpha)
        self._pipeline, self.alpha = pipeline, alpha
        self._path = None if state is None else Path(state)
        reference = pipeline.spec.reference
        one_each = rows_of(reference.signals, reference.groups.sample(1, np.random.default_rng(0))[:, 0])
        self._rankers = {name: Ranker(values) for name, values in self._watched(one_each).items()}
        self._state = MonitorState(gate=pipeline.spec.id)
        self._reload()

    @property
    def drifted(self) -> bool:
        """Stays true until `reset`."""
        return self._state.alarm is not None

    @property
    def p_value(self) -> float:
        """Valid whenever it is read. It never rises until `reset`."""
        return self._lowest_p_value(self._state)

    @property
    def items(self) -> int:
        """How many groups have been counted since the last reset."""
        return self._state.counted

    def update(
        self,
        source: Source,
        *,
        groups: GroupNames | None = None,
        logits: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        predictions: ItemValues | PathLike | None = None,
        confidence: ArrayLike | None = None,
        reset: bool = False,
        batch_size: int | None = None,
    ) -> Drift:
        """Take more items, in any form that `gate.predict` does. The classifier's outputs are optional.

        With `reset`, they begin a new stream; if they cannot be read, the old one is kept.
        """
        pipeline = self._pipeline
        outputs = given_outputs(logits, probabilities, predictions, confidence)
        extractor = pipeline.extractor(source, outputs, groups=groups, batch_size=batch_size, optional=True)
        parts = to_drift_samples(
            pipeline.spec, pipeline.evidence_builder, pipeline.base_set, extract_for_drift(pipeline.spec, extractor)
        )
        if reset:
            extractor.check_any_read()
        with self._changing(reset=reset) as state:
            counted = self._count(state, parts)
            self._conclude(state, len(extractor.problems), len(extractor.items))
        if not state.faults["unreadable"].moved:
            extractor.check_any_read()
        verdict = self.status() | {"findings": self._current_findings(), "signals": state.recent_signals}
        del verdict["gate"]
        result = summarize(pipeline.spec, extractor, parts, counted, **verdict)
        if result.groups_named and result.repeated > 1 and not result.counted:
            warn("The stream has met all of these groups before, so none counts. Give new groups new names.")
        return result

    def add(self, parts: Sequence[Features], unreadable: int = 0) -> None:
        """Take items that the gate has embedded and searched already, and the number of others that it could not."""
        by_form = defaultdict(list)
        for part in parts:
            by_form[bool(part.digests), part.group_names is None, part.outputs and part.outputs.form].append(part)
        pipeline = self._pipeline
        watched = to_drift_samples(
            pipeline.spec, pipeline.evidence_builder, pipeline.base_set, map(join_features, by_form.values())
        )
        with self._changing() as state:
            for alike in watched:
                self._count(state, [alike])
            self._conclude(state, unreadable, unreadable + sum(map(len, parts)))

    def status(self) -> dict[str, Any]:
        alarm = self._state.alarm
        return {
            "drifted": self.drifted,
            "p_value": self.p_value,
            "alpha": self.alpha,
            "gate": self._pipeline.spec.id,
            "stream_items": self.items,
            "alarm_at": alarm.at if alarm else None,
            "findings": list(map(vars, self._current_findings())),
        }

    def reset(self) -> None:
        """Clear the alarm and the evidence, and begin a new stream."""
        with self._changing(reset=True):
            pass

    def _reload(self) -> None:
        if self._path and self._path.exists():
            self._state = read_state(self._path, self._pipeline.spec.id, self._as_window)

    def _as_window(self, vectors: Floats) -> Groupable:
        return Groupable.of_vectors(self._pipeline.base_set, vectors, self._pipeline.spec.search)

    @contextmanager
    def _changing(self, *, reset: bool = False) -> Iterator[MonitorState]:
        """Give a copy of the state, which takes its place only if all goes well.

        A reset forgets the items too, or a run that is repeated with its reset would count nothing.
        """
        with locked(self._path) if self._path else nullcontext():
            self._reload()
            state = MonitorState(gate=self._pipeline.spec.id) if reset else self._state.model_copy()
            state.bettors = {name: martingale.model_copy() for name, martingale in state.bettors.items()}
            state.unreadable, state.faults = state.unreadable.model_copy(), dict(state.faults)
            yield state
            if self._path:
                write_state(state, self._path)
            self._state = state

    def _count(self, state: MonitorState, parts: list[DriftSample]) -> list[DriftSample]:
        """Bet on one row of each new group, and give those rows."""
        counted = [self._new_groups(state, DriftSample.joined(block)) for block in in_blocks(parts)]
        if any(counted):
            self._bet(state, joined(*(part.signals for part in counted)))
        return counted

    def _new_groups(self, state: MonitorState, block: DriftSample) -> DriftSample:
        """Group the rows together with the latest ones, and draw one row of each group that has not been met."""
        spec, keys = self._pipeline.spec, block.groupable.keys
        rows = Groupable.joined([state.window, block.groupable]) if state.window else block.groupable
        groups = rows.groups(self._pipeline.base_set, spec.reference.usual_distance)
        latest = max(len(block), min(ROW_WINDOW, max(DESCRIBED_ITEMS, 2 * largest_ordinary_group(spec))))
        _note_fault(state, stuck_input(spec, groups.codes[-latest:], block.ids, latest))
        was_seen = np.isin(keys, state.seen)
        met = np.concatenate([groups.codes[: -len(block)], groups.codes[-len(block) :][was_seen]])
        candidates = np.flatnonzero(block.is_new & ~np.isin(groups.codes[-len(block) :], met))
        first_seen = np.sort(np.unique(keys[~was_seen], return_index=True)[1])
        state.seen = np.concatenate([state.seen, keys[~was_seen][first_seen]])[-KEY_WINDOW:]
        state.window = rows.take(np.arange(len(rows))[-ROW_WINDOW:])
        drawn = groups.take(candidates + len(rows) - len(block)).sample(1, _random(state))
        return block.take(candidates[drawn[:, 0]])

    def _watched(self, signals: Signals) -> Signals:
        watched = watched_values(signals, self._pipeline.spec.reference.signals)
        return {name: values for name, values in watched.items() if WATCHED[name].stream_share}

    def _bet(self, state: MonitorState, signals: Signals) -> None:
        size, random = len(signals["support"]), _random(state)
        # A folder comes sorted by class or by name, and that order is not drift.
        signals = rows_of(signals, random.permutation(size))
        for name, values in self._watched(signals).items():
            if name not in state.bettors:
                state.bettors[name] = Martingale.fresh(self._pipeline.spec.reference.groups.count)
            state.bettors[name].update(self._rankers[name].bins(values, random.random(size)))
        state.counted += size
        earlier = state.recent_signals if state.recent_signals.keys() == signals.keys() else rows_of(signals, slice(0))
        state.recent_signals = rows_of(joined(earlier, signals), slice(-DESCRIBED_ITEMS, None))

    def _conclude(self, state: MonitorState, unreadable: int, items: int) -> None:
        if items:
            _note_fault(state, state.unreadable.update(self._pipeline.spec, unreadable, items, self.alpha))
        if state.alarm is None and self._lowest_p_value(state) <= self.alpha:
            state.alarm = Alarm(at=state.counted, findings=self._signal_findings(state))

    def _p_values(self, state: MonitorState) -> dict[str, float]:
        total = sum(WATCHED[name].stream_share for name in self._rankers)
        return by_finding({
            name: math.exp(-martingale.log_peak) * total / WATCHED[name].stream_share
            for name, martingale in state.bettors.items()
        })  # fmt: skip

    def _lowest_p_value(self, state: MonitorState) -> float:
        return min([*self._p_values(state).values(), *(found.p_value for found in state.faults.values())], default=1.0)

    def _current_findings(self) -> list[Finding]:
        state = self._state
        of_signals = state.alarm.findings if state.alarm else self._signal_findings(state)
        return sorted([*of_signals, *state.faults.values()], key=lambda found: found.p_value)

    def _signal_findings(self, state: MonitorState) -> list[Finding]:
        """Described from the latest items."""
        spec, recent = self._pipeline.spec, state.recent_signals
        described = {WATCHED[name].finding for name in WATCHED if name in recent}
        return [
            finding(signal, p_value, self.alpha, spec.reference.signals, recent, spec.classes.spelled)
            for signal, p_value in self._p_values(state).items()
            if signal in described
        ]


def _random(state: MonitorState) -> np.random.Generator:
    """Seeded by the stream, so that a run can be repeated."""
    return np.random.default_rng([int(state.seen[-1]), state.counted])


def _note_fault(state: MonitorState, found: Finding) -> None:
    if found.signal not in state.faults or not state.faults[found.signal].moved:
        state.faults[found.signal] = found
