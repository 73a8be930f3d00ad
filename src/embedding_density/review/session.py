"""A review in progress: its items, the labels so far, and the audit that they amount to."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Ints
from ..data.labels import Label
from ..data.selection import DOUBTFUL, PICKED, RANDOM
from ..data.tables.decision_tables import DecisionTables
from ..errors import InputError
from ..gate.evaluation.audit import Audit, AuditSample
from ..gate.gate import Gate
from ..index.index import unwrap
from ..report.cards import Card, CardMaker
from .choices import Choices
from .labels_file import LabelRow, LabelsFile
from .queue import ReviewQueue

# The label of an item that was skipped. One that has not been seen has None.
SKIPPED = ""
BLIND = "blind"
AUDIT_STEP = 10
_BLIND_SENTENCE = "The gate's answer is hidden, so that your label can check it. It may have been accepted or rejected."


class Conflict(InputError):
    """An item's label is no longer what the page that wants to change it has seen."""


class Review:
    """Gives out a queue's items and stores their labels. Several threads may use it."""

    def __init__(self, gate: Gate, tables: list[Path], labels: Path, *, are_uncut: bool = False) -> None:
        self.spec, self.base_set = gate.spec, unwrap(gate.index)
        decisions = DecisionTables(tables, gate.id)
        self.queue = queue = ReviewQueue(decisions, self.base_set.modality, are_uncut=are_uncut)
        self.file, self.choices = LabelsFile(labels, queue.column), Choices(self.spec, self.base_set)
        self._maker, self._audit = CardMaker(self.spec), AuditSample(self.spec, decisions)
        self._positions = {key: position for position, key in enumerate(queue.keys)}
        self._labels: dict[str, str] = {}
        self._lock = threading.RLock()

        def shown(name: str, blind: Label) -> list[Label]:
            return [blind] * queue.blind + [queue.cells[name][row] for row in queue.rows[queue.blind :]]

        # No filter may give a blind item's decision away.
        self._reasons, self._predictions = np.array(shown("reason", BLIND)), np.array(shown("prediction", None), object)
        titles = {name: self._maker.full_title(name) for name in filter(None, set(self._predictions))}
        texts = queue.cells.get("text", [None] * len(decisions))
        words = zip(queue.rows, map(titles.get, self._predictions), strict=True)
        self._words = pa.array(f"{decisions.ids[row]}\n{texts[row] or ''}\n{title or ''}" for row, title in words)
        with self._current():
            pass

    @contextmanager
    def _current(self) -> Iterator[dict[str, str]]:
        """Give the labels by key as the file has them now, and keep other threads out."""
        with self._lock:
            if self.file.refresh():
                self.file.rows = self._with_digests(self.file.rows)
                self._note_labels()
            yield self._labels

    def _note_labels(self) -> None:
        self._labels = {row["digest"] or "": row["label"] or SKIPPED for row in self.file.rows if row.get("digest")}

    def _with_digests(self, rows: list[LabelRow]) -> list[LabelRow]:
        """Complete the rows that have only an id and a label, where one item has that id."""
        positions = defaultdict(list)
        for position in range(len(self.queue)) if not all(row.get("digest") for row in rows) else ():
            positions[self.queue.cell("id", position)].append(position)
        return [
            self._new_row(found[0], self.queue.rows[found[0]]) | {name: cell for name, cell in row.items() if cell}
            if not row.get("digest") and row["label"] and len(found := positions[row["id"]]) == 1
            else row
            for row in rows
        ]

    def position(self, key: str) -> int:
        if key not in self._positions:
            raise InputError("This review has no such item. Reload the page.")
        return self._positions[key]

    def labels(self) -> dict[str, str]:
        """Give the label of each key in the file."""
        with self._current() as labels:
            return labels

    def card(self, position: int) -> Card:
        """Make an item's card, with its choices and its label so far."""
        row, key, is_blind = self.queue.decision(position), self.queue.keys[position], position < self.queue.blind
        blind = {"id": row["id"], "reason": BLIND, "why": _BLIND_SENTENCE, "facts": {}, "neighbors": []}
        choices = self.choices.offer(row, is_blind=is_blind)
        return (blind if is_blind else self._maker.card(row)) | {
            "key": key,
            "label": self._labels.get(key),
            "choices": choices,
        }

    def find(self, status: str = "", reason: str = "", of_class: str = "", search: str = "") -> Ints:
        """Find the positions of the items that pass every filter. `status` is "open", "skipped" or "labeled"."""
        labels = np.full(len(self.queue), None, object)
        known = {self._positions[key]: label for key, label in self.labels().items() if key in self._positions}
        labels[list(known)] = list(known.values())
        is_labeled, passes = labels.astype(bool), np.ones(len(labels), bool)
        if status:
            passes &= {"labeled": is_labeled, "skipped": labels == SKIPPED}.get(
                status, ~is_labeled & (labels != SKIPPED)
            )
        if reason:
            passes &= self._reasons == reason
        if of_class:
            passes &= np.where(is_labeled, labels, self._predictions) == of_class
        if search := search.strip():
            found = pc.match_substring(self._words, search, ignore_case=True).to_numpy(
                zero_copy_only=False, writable=True
            )
            found[[at for at, label in known.items() if search.lower() in self._maker.full_title(label).lower()]] = True
            passes &= found
        return np.flatnonzero(passes)

    def audit(self, *, in_steps: bool = False) -> Audit | None:
        """Measure the audit on the labels so far. It is None if no row is marked.

        `in_steps` takes labels in only by `AUDIT_STEP` at a time, so that a change does not give the last item away.
        """
        labels, digests = self.labels(), self.queue.tables.digests
        if in_steps:
            blind = [key for key in labels if self._positions.get(key, self.queue.blind) < self.queue.blind]
            labels = {key: labels[key] for key in blind[: len(blind) - len(blind) % AUDIT_STEP]}
        found = [labels.get(digests[row]) or None for row in self._audit.rows.tolist()]
        return self._audit.measure(found) if found else None

    def set_label(self, key: str, label: Label, previous: Label) -> None:
        """Store an item's label, or with None remove it, provided that it still has the `previous` one."""
        position, label = self.position(key), label and self.choices.check(label)
        with self._lock, self.file.locked(), self._current() as labels:
            if (current := labels.get(key)) not in (previous, label, None) and current != SKIPPED:
                raise Conflict(f"Another tab has labeled this item {current!r}. Choose again to replace that.")
            if label:
                self.queue.check_shown(position)
            rows = [row | {"label": label} if row.get("digest") == key else row for row in self.file.rows]
            if label is None:
                rows = [row for row in rows if row.get("digest") != key]
            elif current is None:
                copies = self.queue.sample.get(key, [self.queue.rows[position]])
                rows += [self._new_row(position, copy) | {"label": label} for copy in copies]
            self.file.write(self._with_selection(rows))
            self._note_labels()

    def _new_row(self, position: int, row: int) -> LabelRow:
        """Make the file's row for one of an item's rows, without its label."""
        queue, key = self.queue, self.queue.keys[position]
        was_doubted = key not in queue.sample and queue.cells["reason"][row] != "accepted"
        group = {"group": queue.cells["group"][row]} if "group" in queue.tables else {}
        return {
            "id": queue.cells["id"][row],
            queue.column: queue.lasting_cell(position, self.file.path.with_name(f"{self.file.path.stem}.images")),
            "selection": DOUBTFUL if was_doubted else PICKED,
            "digest": key,
            "gate": self.spec.id,
            **group,
        }

    def _with_selection(self, rows: list[LabelRow]) -> list[LabelRow]:
        """Mark as random the part of the sample that has been worked through with no gap. Only that is unbiased."""
        present = {row.get("digest") for row in rows}
        in_turn = set(takewhile(present.__contains__, self.queue.sample))
        return [row | {"selection": RANDOM} if row.get("digest") in in_turn else row for row in rows]
