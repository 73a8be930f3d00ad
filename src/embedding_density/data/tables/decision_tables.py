"""Read one gate's decisions back from saved tables, the server's log or memory, as if they were one table."""

import os
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...arrays import Bools, Floats, Ints
from ...errors import InputError, preview
from ..content_columns import OF_NAME
from ..images.decode import digest_of
from ..labels import Label
from ..storage.paths import is_path
from .carried import as_carried
from .data_frames import named_columns
from .decision_log import is_log, read_log
from .read import Table, read_table
from .results import ResultTable

_IN_MEMORY = "The decisions"


class DecisionTables:
    """The rows of several tables of decisions, in order. A column that a table lacks is empty for its rows."""

    def __init__(self, given: Any, gate: str) -> None:
        """Read a path, a result or a frame, or a list of those. Another gate's rows are refused, except in a log."""
        listed = given if isinstance(given, list | tuple) else [given]
        self.tables = [table for each in listed for table in _read(each, gate)]
        self.name = ", ".join(dict.fromkeys(str(each) if is_path(each) else "the decisions" for each in listed))
        if not self.tables:
            raise InputError(
                f"There are no rejected or audit rows of the gate {gate} in {self.name or 'an empty list'}."
            )
        for table in self.tables:
            if foreign := sorted({each or "(none)" for each in table.text("gate")} - {gate}):
                raise InputError(
                    f"{table.path} has rows of the gate {preview(foreign)}, but this gate is {gate}. "
                    "Give each gate its own rows."
                )
        self._starts = [0, *accumulate(table.size for table in self.tables)]
        self.ids = [name for table in self.tables for name in table.keys("id")]

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, name: str) -> bool:
        return any(name in table for table in self.tables)

    def _cells(self, name: str, read: Any, blank: Any) -> list[Any]:
        return [read(table, name) if name in table else [blank] * table.size for table in self.tables]

    def text(self, name: str) -> list[Label]:
        return [cell for cells in self._cells(name, Table.text, None) for cell in cells]

    def as_written(self, name: str) -> list[Label]:
        return [cell for cells in self._cells(name, Table.as_written, None) for cell in cells]

    def flags(self, name: str, default: bool = False) -> Bools:
        return np.concatenate(self._cells(name, Table.flags, default))

    def numbers(self, name: str) -> Floats:
        return np.concatenate(self._cells(name, Table.numbers, np.nan))

    def _locate(self, row: int) -> tuple[Table, int]:
        number = bisect_right(self._starts, row) - 1
        return self.tables[number], row - self._starts[number]

    def list_at(self, name: str, row: int) -> list[Any]:
        table, within = self._locate(row)
        return table.list_at(name, within) if name in table else []

    def folder_at(self, row: int) -> str:
        """Give the folder that a row's relative path counts from."""
        return os.path.dirname(os.path.abspath(str(self._locate(row)[0].path)))

    @cached_property
    def marked(self) -> Bools:
        """Which rows are marked for an audit. A row that is not accepted never is."""
        return np.concatenate([table.flags("audit") for table in self.tables]) & self.flags("accepted", default=True)

    @cached_property
    def digests(self) -> list[str]:
        """What identifies each row's item. Ids alone do not, since every run may use the same ones."""
        digests = self.text("digest")
        if all(digests):
            return [digest or "" for digest in digests]
        names = zip(self.ids, self.numbers("distance"), self.text("path"), self.text("text"), strict=True)
        return [
            digest or OF_NAME + digest_of(f"{name} {distance:.6g} {path} {text}".encode()).hex()
            for digest, (name, distance, path, text) in zip(digests, names, strict=True)
        ]

    def distinct(self, rows: Ints) -> Ints:
        """Leave out the rows that repeat an earlier one, as when two runs cover the same files."""
        times, first = self.text("time"), dict[tuple[Any, ...], int]()
        for row in rows.tolist():
            first.setdefault((self.ids[row], self.digests[row], times[row]), row)
        return np.array(list(first.values()), int)


def _read(given: Any, gate: str) -> list[Table]:
    if is_path(given):
        path = Path(given)
        return read_log(path, gate) if is_log(path) else [read_table(path, key=("id", "text"))]
    if isinstance(given, ResultTable):
        return [Table(_IN_MEMORY, given.to_arrow())]
    return [from_columns(given, _IN_MEMORY)]


def from_columns(frame: Any, name: str) -> Table:
    """Make a table of a frame, or of anything else that has named columns. `name` is what messages call it."""
    columns = named_columns(frame)
    if columns is None:
        raise InputError(f"{name} must be a table's path, a frame or what predict gave, not a {type(frame).__name__}.")
    return Table(name, pa.table({header: as_carried(cells) for header, cells in columns.items()}))
