"""The items to review, in their order: first a blind random sample, and then what teaches most."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..data.content_columns import from_path_cell, has_changed, to_cell
from ..data.contents import Broken, Content, Modality, Text, content_digest, content_stamp, read_verified
from ..data.images.decode import image_suffix
from ..data.storage.atomic import atomic_write
from ..data.storage.blob_ref import BlobRef
from ..data.tables.decision_log import is_log
from ..data.tables.decision_tables import DecisionTables
from ..data.tables.read import Table
from ..errors import InputError, warn
from ..scores.sketch import diverse_order

_NO_CALIBRATION = "so its labels cannot calibrate a gate"
_TEXT_COLUMNS = ("reason", "prediction", "original_prediction", "suggested_label", "problem", "group")
_NUMBER_COLUMNS = ("confidence", "familiarity", "vote")
# The blind part has at least this many rejected items for each audit item, if there are enough.
_MIN_REJECTED_PER_AUDIT_ITEM = 0.5


class ReviewQueue:
    """The rejected and audit rows of some tables, with one item for each distinct content.

    Attributes:
        rows: Each item's row in the tables.
        keys: Each item's digest.
        blind: The number of items, at the start, that are shown without their decision.
        sample: For each key of the random sample, in their order, the sampled rows that have this content.
    """

    def __init__(self, tables: DecisionTables, modality: Modality | None, *, are_uncut: bool) -> None:
        self.tables, self.column = tables, _content_column(tables, modality)
        accepted, digests = tables.flags("accepted", default=True), tables.digests
        rows = tables.distinct(np.flatnonzero(tables.marked | ~accepted))
        if not len(rows):
            raise InputError(
                f"Nothing in {tables.name} is rejected or marked for audit, so there is nothing to review."
            )
        self.cells: dict[str, Any] = {name: tables.text(name) for name in _TEXT_COLUMNS}
        self.cells |= {name: tables.numbers(name) for name in _NUMBER_COLUMNS}
        self.cells |= {"id": tables.ids, self.column: tables.as_written(self.column)}
        # Digests are hashes, so their order is random, and the same when more rows have come.
        self.sample = dict(sorted(self._sampled(rows, are_uncut=are_uncut).items()))
        audited = {digests[row]: row for row in rows[tables.marked[rows]].tolist()}
        blind = audited | {key: copies[0] for key, copies in self.sample.items()}
        others = {digests[row]: row for row in rows[::-1].tolist() if digests[row] not in blind}
        doubtful = self._by_lesson(np.sort(np.array(list(others.values()), int)))
        lacking = int(_MIN_REJECTED_PER_AUDIT_ITEM * len(audited)) - (len(blind) - len(audited))
        readable = [row for row in doubtful if self.cells["reason"][row] != "unreadable"]
        blind |= {digests[row]: row for row in readable[::-1][: max(0, min(lacking, len(readable) // 2))]}
        self.rows = [blind[key] for key in sorted(blind)] + [row for row in doubtful if digests[row] not in blind]
        self.keys, self.blind = [digests[row] for row in self.rows], len(blind)
        if self.column == "path" and not any(content_stamp(self._listed(at)) for at in range(len(self))):
            raise InputError(
                f"None of the images that {tables.name} lists exists, starting with {self.cell('path', 0)}. "
                "Review where they are, or correct the path column."
            )

    def __len__(self) -> int:
        return len(self.rows)

    def _sampled(self, rows: Ints, *, are_uncut: bool) -> dict[str, list[int]]:
        """Group the rows of the random sample by their content."""
        sampled = self.tables.flags("sampled")
        if not sampled.any():
            warn(f"There is no random sample in {self.tables.name}, {_NO_CALIBRATION}. Draw one with `audit_rate=0.1`.")
        elif not are_uncut:
            sampled &= np.concatenate([np.full(table.size, not _may_be_cut(table)) for table in self.tables.tables])
        sample = defaultdict(list)
        for row in rows[sampled[rows]].tolist():
            sample[self.tables.digests[row]].append(row)
        return sample

    def _by_lesson(self, rows: Ints) -> list[int]:
        """Order rejected rows: the unfamiliar by cluster, the others by class and confidence, the unreadable last."""
        sketches = np.array(self.tables.text("sketch"), object)[rows]
        is_far, is_unreadable = sketches.astype(bool), np.array(self.cells["reason"], object)[rows] == "unreadable"
        others = rows[~is_far & ~is_unreadable]
        parts = (
            rows[is_far][diverse_order(sketches[is_far].tolist())],
            others[_round_robin([self.cells["prediction"][row] for row in others], self.cells["confidence"][others])],
            rows[is_unreadable & ~is_far],
        )
        return list(np.concatenate(parts).tolist())

    def cell(self, name: str, position: int) -> Any:
        return self.cells[name][self.rows[position]]

    def decision(self, position: int) -> dict[str, Any]:
        """Give an item's row of decisions."""
        lists = {name: self.tables.list_at(name, self.rows[position]) for name in ("neighbors", "candidates")}
        return {name: self.cell(name, position) for name in self.cells} | lists

    def _listed(self, position: int) -> Content:
        if (cell := self.cell(self.column, position)) is None:
            return Broken(f"its row has no {self.column}")
        return Text(cell) if self.column == "text" else from_path_cell(cell, self.tables.folder_at(self.rows[position]))

    def content(self, position: int) -> Content:
        """Refer to an item's image or text. A file that was replaced since the decision comes as `Broken`."""
        content = self._listed(position)
        is_replaced = self.column == "path" and has_changed(content, self.keys[position])
        return Broken("the file has changed since it was decided on") if is_replaced else content

    def check_shown(self, position: int) -> None:
        """Refuse to label an item that a reviewer cannot have seen."""
        content = self.content(position)
        if isinstance(content, Broken) or not (isinstance(content, Text) or content_stamp(content)):
            raise InputError("This item's file is gone or has changed, so it cannot be labeled. Skip it.")

    def lasting_cell(self, position: int, copies: Path) -> str | None:
        """Give an item's text, or a path that will go on holding its image.

        One that lies in a shard, or in a log that will drop it, is copied into `copies`, and named from beside that.
        """
        content = self._listed(position)
        is_logged = isinstance(content, str) and is_log(Path(content).parent.parent)
        if not is_logged and not (isinstance(content, BlobRef) and content.part):
            return to_cell(content)
        digest = content_digest(content)
        copy = copies / (digest.hex() + image_suffix(self.cell("id", position)))
        # One that is gone can only be skipped.
        if isinstance(image := read_verified(content, digest), bytes):
            with atomic_write(copy) as scratch:
                copies.chmod(0o700)  # as private as a log
                scratch.write_bytes(image)
        return f"{copies.name}/{copy.name}"


def _may_be_cut(table: Table) -> bool:
    """Warn of a table that may have been cut down to its accepted or rejected rows, which would bias its sample."""
    if "accepted" not in table or is_log(Path(str(table.path)).parent) or len(set(table.flags("accepted"))) > 1:
        return False
    kind = "accepted" if table.flags("accepted")[0] else "rejected"
    warn(f"{table.path} has only {kind} rows, {_NO_CALIBRATION}. If none were taken out of it, pass --uncut.")
    return True


def _content_column(tables: DecisionTables, modality: Modality | None) -> str:
    """Name the column that has the items. A gate of bare embeddings takes whichever someone has added."""
    wanted = {"image": ["path"], "text": ["text"], None: ["path", "text"]}[modality]
    if found := [name for name in wanted if name in tables]:
        return found[0]
    raise InputError(
        f"There is no {' or '.join(map(repr, wanted))} column in {tables.name}, so its items cannot be shown. "
        "Predict on the files or texts themselves, or add that column."
    )


def _round_robin(classes: list[str], confidence: Floats) -> Ints:
    """Order rows so that each class gives its least confident one before any gives its next."""
    order, taken, turns = np.argsort(confidence, kind="stable"), Counter[str](), []
    for row in order.tolist():
        taken[classes[row]] += 1
        turns.append(taken[classes[row]])
    return order[np.argsort(turns, kind="stable")]
