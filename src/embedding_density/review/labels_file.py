"""The file of labels that a review writes. It is replaced atomically at every change, so that a kill loses nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from ..data.labels import Label
from ..data.sources.reviewed import distinct_ids
from ..data.storage.atomic import check_output
from ..data.storage.paths import stamp_of
from ..data.tables.read import TABLE_SUFFIXES, EmptyTable, read_table
from ..data.tables.write import write_table
from ..errors import InputError, write_error_type

type LabelRow = dict[str, Label]


class LabelsFile:
    """The rows of a labels file, as they were last read. Columns and rows that someone else added are kept."""

    def __init__(self, path: Path, content_column: str) -> None:
        if path.suffix.lower() not in TABLE_SUFFIXES:
            raise InputError(f"Cannot tell what kind of table {path} is. End it in {', '.join(TABLE_SUFFIXES)}.")
        check_output(path, "a table of labels", lambda _: True)
        self.path, self.rows = path, list[LabelRow]()
        self._columns = ("id", "label", content_column, "selection", "digest", "gate")
        self._stamp: str | None = None

    def refresh(self) -> bool:
        """Read the file again if another program has changed it, and tell whether one has."""
        if (stamp := stamp_of(self.path)) == self._stamp:
            return False
        self.rows, self._stamp = self._read() if stamp and self.path.stat().st_size else [], stamp
        return True

    def _read(self) -> list[LabelRow]:
        try:
            table = read_table(self.path, key=("id", "text"))
        except EmptyTable:
            return []
        if "accepted" in table or "label" not in table or "id" not in table:
            raise InputError(
                f"{self.path} exists and is no table of labels, with id and label, so it will not be changed. "
                "Choose another name for `labels`."
            )
        columns = {name: table.text(name) for name in self._columns if name in table}
        verbatim = (name for name in table.headers if name.lower() not in columns or name.lower() in ("path", "text"))
        columns |= {name.lower() if name.lower() in columns else name: table.as_written(name) for name in verbatim}
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other reviews of the same file from writing it."""
        try:
            with FileLock(self.path.with_name(f".{self.path.name}.lock")):
                yield
        except OSError as error:
            raise write_error_type(error)(f"Cannot write {self.path}: {error.strerror}.") from error

    def write(self, rows: list[LabelRow]) -> None:
        """Replace the file's rows. If that fails, the old ones stay, on disk and here."""
        # Items of different runs may share an id, and a table of the classifier's outputs must tell them apart.
        ids = distinct_ids([row["id"] or "" for row in rows], [row.get("digest") for row in rows])
        rows = [row | {"id": name} if row.get("digest") else row for row, name in zip(rows, ids, strict=True)]
        names = dict.fromkeys([*self._columns, *(name for row in rows for name in row)])
        write_table(pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in names)), self.path)
        self.rows, self._stamp = rows, stamp_of(self.path)
