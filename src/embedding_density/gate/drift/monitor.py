"""`Monitor`, the drift test for a stream, and where its alarm is raised."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats, with_nulls
from ...data.argument_types import GroupNames, ItemValues
from ...data.read_outputs import given_outputs
from ...data.storage.atomic import PathLike
from ...errors import InputError, check_fraction, collecting_warnings, warn
from ...index.index import Source
from ..decisions import Decisions
from ..groups import GroupingInput, in_blocks
from ..pipeline import Pipeline
from ..predict import MAX_KEPT_FEATURES
from ..signals import Signals, concat_signals, take_signals
from .backlog import Backlog
from .input_faults import detect_stuck_input, largest_ordinary_group
from .martingale import Martingale, Ranker
from .monitor_state import Alarm, MonitorState, locked, read_state, write_state
from .result import DESCRIBED_ITEMS, Drift, Finding, describe_finding
from .samples import DriftSample, TestedInput, build_result, extract_readable, from_decisions, to_drift_samples
from .signal_table import DRIFT_SIGNALS, by_finding, drift_values

# How long a group is remembered: by name or exact content, in distinct keys; by embeddings and signals, in rows.
KEY_WINDOW = 100_000
ROW_WINDOW = 1000


class Monitor:
    """A drift test for a stream, which stays valid however often it is read. Make one with `Gate.monitor`.

    If the groups of the stream and of the calibration set are independent draws from one distribution, the chance of
    ever raising an alarm, over any number of items, is at most `alpha`. The test of unreadable items may add a tenth to
    that. Several threads may use one monitor.

    Attributes:
        alpha: The chance of ever raising a false alarm.
        drifted: Whether the alarm has been raised.
        p_value: The anytime-valid p-value of the stream so far.
        items: The number of groups counted since the last reset.

    Example:
        >>> monitor = gate.monitor(alpha=0.01)
        >>> monitor.update(x_new, logits=z_new).drifted, monitor.items
        (False, 600)
    """

    def __init__(self, pipeline: Pipeline, alpha: float, state: PathLike | None) -> None:
        check_fraction("alpha", alpha)
        self._pipeline, self._spec, self.alpha = pipeline, pipeline.spec, alpha
        self._path = None if state is None else Path(state)
        reference = pipeline.spec.reference
        one_each = take_signals(reference.signals, reference.groups.sample(1, np.random.default_rng(0))[:, 0])
        self._rankers = {name: Ranker(values) for name, values in self._tested_values(one_each).items()}
        self._state = MonitorState(gate=pipeline.spec.id)
        self._lock = threading.RLock()
        self._latest: Drift | None = None
        self._backlog = Backlog(self._catch_up, at_exit=self._path is not None)
        self._reload()

    def __repr__(self) -> str:
        return f"Monitor(drifted={self.drifted}, p_value={self.p_value:.3g}, alpha={self.alpha:g}, items={self.items})"

    @property
    def drifted(self) -> bool:
        """Whether the alarm has been raised. It stays true until `reset`."""
        return self._catch_up().alarm is not None

    @property
    def p_value(self) -> float:
        """The p-value of the stream so far. It is valid whenever it is read, and never rises until `reset`."""
        return self._lowest_p_value(self._catch_up())

    @property
    def items(self) -> int:
        """The number of groups counted since the last reset."""
        return self._catch_up().counted

    @collecting_warnings()
    def update(
        self,
        source: Source | Decisions | list[Decisions],
        *,
        groups: GroupNames | None = None,
        logits: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        predictions: ItemValues | PathLike | None = None,
        confidence: ArrayLike | None = None,
        reset: bool = False,
        batch_size: int | None = None,
    ) -> Drift:
        """Add items to the stream, and test it. It needs no labels, and the classifier's outputs are optional.

        Decisions that come a few at a time wait, for at most 128 items or 5 seconds, and are tested together. Until
        then the result has the earlier verdict. Reading the monitor's attributes or its `status` tests them at once.

        Args:
            source: What `Gate.predict` returned, or a list of such results, for which no model runs again. Or else
                images, texts or embeddings, in any form that `Index.build` takes.
            groups: A name for each item's group, such as its patient, or a regular expression that finds it in the id.
            logits: The classifier's outputs, of shape (items, classes), in place of running it.
            probabilities: The same as probabilities.
            predictions: The predicted classes, or the path of a table of outputs.
            confidence: Beside `predictions`, the classifier's confidence in each.
            reset: Begin a new stream with these items. If none can be read, the old stream is kept.
            batch_size: Items in each batch of the models. The default suits the device.

        Returns:
            The verdict on the whole stream, with the counts of the items that this call tested.

        Example:
            >>> monitor = gate.monitor()
            >>> [monitor.update(x_new[at : at + 300]).stream_items for at in (0, 300)]
            [300, 600]
            >>> monitor.update(gate.predict(x_other, logits=z_other)).drifted
            True
        """
        outputs = given_outputs(logits, probabilities, predictions, confidence)
        if isinstance(source, Decisions) or (isinstance(source, list) and source and isinstance(source[0], Decisions)):
            if groups is not None or any(value is not None for value in outputs.values()):
                raise InputError("Decisions have their groups and outputs already. Pass those to `predict`.")
            return self._update_from(source, reset=reset)
        extractor = self._pipeline.extractor(source, outputs, groups=groups, batch_size=batch_size, optional=True)
        parts = to_drift_samples(self._pipeline, extract_readable(self._spec, extractor))
        if reset:
            extractor.check_any_read()
        with self._lock:
            self._catch_up()
            result = self._test([parts], TestedInput.of(extractor), reset=reset)
            if not self._state.faults["unreadable"].moved:
                extractor.check_any_read()
        if result.groups_named and result.repeated > 1 and not result.counted:
            warn("The stream has met all of these groups before, so none counts. Give new groups new names.")
        return result

    def status(self) -> dict[str, Any]:
        """Report the state of the stream, without adding items.

        Returns:
            A dictionary for JSON, with the fields of `Drift` that describe a stream: `drifted`, `p_value`, `alpha`,
            `gate`, `stream_items`, `alarm_at`, `findings`, and the estimates with their ranges. An unknown one is None.

        Example:
            >>> gate.monitor().status()["stream_items"]
            0
        """
        with self._lock:
            self._catch_up()
            findings = list(map(vars, self._current_findings()))
            return with_nulls(self._verdict()) | {"gate": self._spec.id, "findings": findings}

    def reset(self) -> None:
        """Clear the alarm and the evidence, and begin a new stream.

        Example:
            >>> monitor = gate.monitor()
            >>> monitor.update(x_other, logits=z_other).drifted
            True
            >>> monitor.reset()
            >>> monitor.drifted
            False
        """
        with self._lock, self._transaction(reset=True):
            self._backlog.take()
            self._latest = None

    def _update_from(self, given: Any, *, reset: bool) -> Drift:
        """Test decisions together with those that wait, or let them wait too. A list never waits."""
        tables: list[Decisions] = given if isinstance(given, list) else [given]
        for table in tables:
            if len(table) and table.gate[0] != self._spec.id:
                raise InputError(f"These decisions are of the gate {table.gate[0]}, not of {self._spec.id}.")
            if table.features is None and (table.feature_rows >= 0).any():
                raise InputError(
                    f"Only decisions from `predict`, on up to {MAX_KEPT_FEATURES:,} items at a time, keep what a "
                    "monitor needs. Pass the items themselves."
                )
        if reset and not any((table.feature_rows >= 0).any() for table in tables):
            raise InputError("None of these items could be read, so the stream was not reset. Call reset() for that.")
        with self._lock:
            if self._latest and tables is not given and not reset and self._backlog.hold(given):
                return replace(self._latest, waiting=self._backlog.items)
            waiting = self._backlog.take()
            samples, tested = from_decisions(self._pipeline, tables if reset else [*waiting, *tables])
            return self._test([[sample] for sample in samples], tested, reset=reset)

    def _catch_up(self) -> MonitorState:
        """Test the decisions that wait, if any, and give the state."""
        with self._lock:
            if self._backlog.items:
                self._update_from([], reset=False)
            return self._state

    def _test(self, batches: list[list[DriftSample]], tested: TestedInput, *, reset: bool) -> Drift:
        """Add samples to the stream and give its verdict. The samples of one batch have the same signals."""
        with self._transaction(reset=reset) as state:
            counted = [part for parts in batches for part in self._count(state, parts)]
            self._check_alarm(state, tested.unreadable, tested.items)
        verdict = self._verdict() | {"findings": self._current_findings(), "signals": _described(state)}
        result = build_result(self._pipeline, tested, list(chain(*batches)), counted, **verdict)
        self._latest = build_result(
            self._pipeline, tested._replace(items=0, unreadable=0, contents=None), [], [], **verdict
        )
        return result

    def _verdict(self) -> dict[str, Any]:
        state = self._state
        return {
            "drifted": state.alarm is not None,
            "p_value": self._lowest_p_value(state),
            "alpha": self.alpha,
            "stream_items": state.counted,
            "alarm_at": state.alarm.at if state.alarm else None,
            **self._pipeline.estimator.estimate_latest(state.recent_signals)._asdict(),
        }

    def _reload(self) -> None:
        if self._path and self._path.exists():
            self._state = read_state(self._path, self._spec.id, self._as_window)

    def _as_window(self, vectors: Floats) -> GroupingInput:
        return GroupingInput.from_vectors(self._pipeline.base_set, vectors, self._spec.search)

    @contextmanager
    def _transaction(self, *, reset: bool = False) -> Iterator[MonitorState]:
        """Yield a copy of the state to change, and commit it, under the file's lock, only if no error is raised.

        A reset forgets the items too, or a run that is repeated with its reset would count nothing.
        """
        with locked(self._path) if self._path else nullcontext():
            self._reload()
            state = MonitorState(gate=self._spec.id) if reset else self._state.model_copy()
            state.bettors = {name: martingale.model_copy() for name, martingale in state.bettors.items()}
            state.unreadable, state.faults = state.unreadable.model_copy(), dict(state.faults)
            yield state
            if self._path:
                write_state(state, self._path)
            self._state = state

    def _count(self, state: MonitorState, parts: list[DriftSample]) -> list[DriftSample]:
        """Bet on one row of each new group, and give those rows."""
        counted = [self._sample_new_groups(state, DriftSample.concat(block)) for block in in_blocks(parts)]
        if any(counted):
            self._bet(state, concat_signals(*(part.signals for part in counted)))
        return counted

    def _sample_new_groups(self, state: MonitorState, block: DriftSample) -> DriftSample:
        """Group the rows together with the latest ones, and draw one row of each group that has not been met."""
        spec, keys = self._spec, block.grouping.keys
        rows = GroupingInput.concat([state.window, block.grouping]) if state.window else block.grouping
        groups = rows.groups(self._pipeline.base_set, spec.reference.usual_distance)
        latest = max(len(block), min(ROW_WINDOW, max(DESCRIBED_ITEMS, 2 * largest_ordinary_group(spec))))
        _note_fault(state, detect_stuck_input(spec, groups.codes[-latest:], block.ids, latest))
        was_seen = np.isin(keys, state.seen)
        met = np.concatenate([groups.codes[: -len(block)], groups.codes[-len(block) :][was_seen]])
        candidates = np.flatnonzero(block.is_new & ~np.isin(groups.codes[-len(block) :], met))
        first_seen = np.sort(np.unique(keys[~was_seen], return_index=True)[1])
        state.seen = np.concatenate([state.seen, keys[~was_seen][first_seen]])[-KEY_WINDOW:]
        state.window = rows.take(np.arange(len(rows))[-ROW_WINDOW:])
        drawn = groups.take(candidates + len(rows) - len(block)).sample(1, _random(state))
        return block.take(candidates[drawn[:, 0]])

    def _tested_values(self, signals: Signals) -> Signals:
        """Compute the values that a stream is tested on."""
        tested = drift_values(signals, self._spec.reference.signals)
        return {name: values for name, values in tested.items() if DRIFT_SIGNALS[name].stream_weight}

    def _bet(self, state: MonitorState, signals: Signals) -> None:
        """Update each signal's martingale with these rows, and keep the latest rows for findings and estimates."""
        size, random = len(signals["support"]), _random(state)
        # A folder comes sorted by class or by name, and that order is not drift.
        signals = take_signals(signals, random.permutation(size))
        for name, values in self._tested_values(signals).items():
            if name not in state.bettors:
                state.bettors[name] = Martingale.fresh(self._spec.reference.groups.count)
            state.bettors[name].update(self._rankers[name].bins(values, random.random(size)))
        state.counted += size
        earlier = (
            state.recent_signals if state.recent_signals.keys() == signals.keys() else take_signals(signals, slice(0))
        )
        state.recent_signals = take_signals(concat_signals(earlier, signals), slice(-ROW_WINDOW, None))

    def _check_alarm(self, state: MonitorState, unreadable: int, items: int) -> None:
        """Update the test of unreadable items, and raise the drift alarm if any p-value has reached alpha."""
        if items:
            _note_fault(state, state.unreadable.update(self._spec, unreadable, items, self.alpha))
        if state.alarm is None and self._lowest_p_value(state) <= self.alpha:
            state.alarm = Alarm(at=state.counted, findings=self._signal_findings(state))

    def _p_values(self, state: MonitorState) -> dict[str, float]:
        """Compute each finding's p-value from its martingales' peaks, with a weighted Bonferroni correction."""
        total = sum(DRIFT_SIGNALS[name].stream_weight for name in self._rankers)
        return by_finding({
            name: math.exp(-martingale.log_peak) * total / DRIFT_SIGNALS[name].stream_weight
            for name, martingale in state.bettors.items()
        })  # fmt: skip

    def _lowest_p_value(self, state: MonitorState) -> float:
        return min([*self._p_values(state).values(), *(found.p_value for found in state.faults.values())], default=1.0)

    def _current_findings(self) -> list[Finding]:
        """List all findings, lowest p-value first. After an alarm, those of the signals stay as they were then."""
        state = self._state
        findings = state.alarm.findings if state.alarm else self._signal_findings(state)
        return sorted([*findings, *state.faults.values()], key=lambda found: found.p_value)

    def _signal_findings(self, state: MonitorState) -> list[Finding]:
        """Describe each signal's finding from the latest items."""
        recent = _described(state)
        described = {DRIFT_SIGNALS[name].finding for name in DRIFT_SIGNALS if name in recent}
        return [
            describe_finding(signal, p_value, self.alpha, self._spec, recent)
            for signal, p_value in self._p_values(state).items()
            if signal in described
        ]


def write_state_now(monitor: Monitor) -> None:
    """Write a monitor's state file as it is, for use within the library."""
    with monitor._lock, monitor._transaction():
        pass


def _described(state: MonitorState) -> Signals:
    return take_signals(state.recent_signals, slice(-DESCRIBED_ITEMS, None))


def _random(state: MonitorState) -> np.random.Generator:
    """Make a random generator that is seeded by the stream, so that a run can be repeated."""
    return np.random.default_rng([int(state.seen[-1]), state.counted])


def _note_fault(state: MonitorState, found: Finding) -> None:
    """Record an input fault's latest finding, unless an earlier one raised the alarm."""
    if found.signal not in state.faults or not state.faults[found.signal].moved:
        state.faults[found.signal] = found
