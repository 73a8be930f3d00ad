"""The base class of `Decisions` and `Scores`: tables with one row per item, to index, convert and save."""

import csv
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, overload

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from ...arrays import Bools, Floats, Ints, Objects
from ...errors import InputError
from ..content_columns import OF_VECTOR
from ..storage.atomic import PathLike, atomic_write, check_output
from .carried import Carried, without_clashes
from .csv_dialects import allow_cells_of
from .read import TABLE_SUFFIXES, EmptyTable, read_table
from .write import write_table

# Neighbors shown for each item in a result table.
LISTED_NEIGHBORS = 5


@dataclass(frozen=True)
class NearestItems:
    """The first few neighbors of each item, kept as row numbers until their ids are needed.

    Attributes:
        rows: The neighbors' rows in the base set, nearest first, or -1 for an unreadable item.
        distances: The distance to each neighbor.
        base_ids: The ids of the whole base set.
        base_labels: The labels of the whole base set.
    """

    rows: Ints
    distances: Floats
    base_ids: pa.Array
    base_labels: pa.Array

    def nearest(self) -> pa.Array:
        """Look up the id of each item's nearest neighbor."""
        return self.base_ids.take(pa.array(self.rows[:, 0], mask=self.rows[:, 0] < 0))

    def to_arrow(self) -> pa.Array:
        """Build a column that holds a list of `{id, label, distance}` for each item."""
        found = self.rows >= 0
        rows = self.rows[found]
        columns = [self.base_ids.take(rows), self.base_labels.take(rows), pa.array(self.distances[found])]
        offsets = np.append(0, np.cumsum(found.sum(axis=1))).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, ["id", "label", "distance"]))


@dataclass(frozen=True, repr=False, eq=False)
class ResultTable:
    """A result table whose columns are NumPy attributes. A missing number is NaN, and a missing text is None."""

    COLUMNS: ClassVar[tuple[str, ...]]
    # Trailing columns that a table has only if their attribute is not None.
    OPTIONAL_COLUMNS: ClassVar[tuple[str, ...]] = ()
    # The columns that a table of an earlier release lacks.
    ADDED_COLUMNS: ClassVar[tuple[str, ...]] = ()

    id: Objects
    problem: Objects
    nearest_items: NearestItems
    _: KW_ONLY
    carried: Carried = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A label column is what a person adds for an audit.
        taken = (*self.COLUMNS, *self.OPTIONAL_COLUMNS, "label")
        object.__setattr__(self, "carried", without_clashes(self.carried, taken))

    if not TYPE_CHECKING:  # or mypy would take any attribute for a carried column

        def __getattr__(self, name: str) -> Objects:
            if name not in vars(self).get("carried", ()):
                raise AttributeError(f"{type(self).__name__} has no attribute or column {name!r}")
            return self.carried[name].to_numpy(zero_copy_only=False)

    @cached_property
    def nearest(self) -> Objects:
        """The id of each item's nearest neighbor in the base set."""
        return self.nearest_items.nearest().to_numpy(zero_copy_only=False)

    @cached_property
    def neighbors(self) -> Objects:
        """Each item's nearest neighbors, as a list of `{id, label, distance}`."""
        return np.fromiter(self.nearest_items.to_arrow().to_pylist(), dtype=object, count=len(self))

    def _derived_columns(self) -> dict[str, pa.Array]:
        """Build the columns that are no field of their own."""
        return {"nearest": self.nearest_items.nearest(), "neighbors": self.nearest_items.to_arrow()}

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in the order in which they are saved."""
        optional = (name for name in self.OPTIONAL_COLUMNS if getattr(self, name) is not None)
        return (*self.COLUMNS, *optional, *self.carried)

    def __len__(self) -> int:
        return len(self.id)

    @overload
    def __getitem__(self, rows: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, rows: slice | Sequence[int] | Ints | Bools) -> Self: ...
    def __getitem__(self, rows: int | slice | Sequence[int] | Ints | Bools) -> dict[str, Any] | Self:
        """Give one row as a dictionary, or the rows of a slice, a mask or a list as a smaller table."""
        if isinstance(rows, str):
            raise TypeError(f"Rows are chosen by number, slice or mask. For a column, write .{rows}")
        if isinstance(rows, int | np.integer):
            return next(iter(self[[rows]]))
        positions = np.arange(len(self))[rows]
        return replace(self, **{each.name: _take(getattr(self, each.name), positions) for each in fields(self)})

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.to_arrow().to_batches(4096):
            yield from batch.to_pylist()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} rows: {', '.join(self.columns)})"

    def to_pandas(self) -> Any:
        """Convert the table to a pandas DataFrame. pandas must be installed.

        Returns:
            A frame with the same columns.

        Example:
            >>> decisions[:3].to_pandas().shape
            (3, 19)
        """
        return self.to_arrow().to_pandas()

    def to_arrow(self) -> pa.Table:
        """Convert the table to Arrow.

        Returns:
            A `pyarrow.Table` with the same columns.

        Example:
            >>> decisions.to_arrow().num_rows
            600
        """
        stored = {each.name for each in fields(self)} & set(self.columns) - set(self.carried)
        columns = {name: pa.array(getattr(self, name), from_pandas=True) for name in stored}
        columns |= self._derived_columns() | self.carried
        # A column with no values still has its type, so that tables of several runs can be joined.
        return pa.table({
            name: columns[name].cast(pa.string()) if pa.types.is_null(columns[name].type) else columns[name]
            for name in self.columns
        })  # fmt: skip

    def save(self, path: PathLike) -> None:
        """Write the table to a file, atomically. Only a table of the same kind is ever replaced.

        Args:
            path: A name that ends in .csv, .tsv, .jsonl or .parquet.

        Example:
            >>> decisions.save("decisions.csv")
        """
        path = Path(path)
        check_table_output(type(self), path)
        write_table(self.to_arrow(), path)
        if self.carried:
            with atomic_write(_receipt_file(path)) as scratch:
                scratch.write_text(_receipt(type(self), path))


def check_table_output(kind: type[ResultTable], path: Path) -> None:
    """Refuse a path that a table of this `kind` cannot be saved to, or that holds any other file."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"Cannot tell what kind of table {path} is. End it in {', '.join(TABLE_SUFFIXES)}.")

    def is_ours(existing: Path) -> bool:
        if _receipt_file(existing).is_file() and _receipt_file(existing).read_text() == _receipt(kind, existing):
            return True
        columns = _uniform_columns(existing)
        required = tuple(name for name in columns if name not in (*kind.ADDED_COLUMNS, *kind.OPTIONAL_COLUMNS))
        is_same = required == tuple(name for name in kind.COLUMNS if name not in kind.ADDED_COLUMNS)
        return is_same and not _has_added_contents(columns, existing)

    check_output(path, f"a table of {kind.__name__.lower()}", is_ours)


def _has_added_contents(columns: tuple[str, ...], path: Path) -> bool:
    """Tell whether a person added a `path` or `text` column. We write at most one, and none for embeddings."""
    found = {"path", "text"}.intersection(columns)
    if len(found) != 1 or "digest" not in columns:
        return bool(found)
    with suppress(EmptyTable):
        return any(
            (digest or "").startswith(OF_VECTOR) for digest in read_table(path, key=("id", "text")).text("digest")
        )
    return False


def _receipt_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _receipt(kind: type[ResultTable], path: Path) -> str:
    """Hash a table with carried columns. Nothing else tells those from a person's, or shows what was typed in them."""
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {kind.__name__}"


def _take(column: Any, positions: Ints) -> Any:
    """Select rows of one field. One that is no array, sequence or carried columns stays whole."""
    if isinstance(column, NearestItems):
        return replace(column, rows=column.rows[positions], distances=column.distances[positions])
    if isinstance(column, np.ndarray):
        return column[positions]
    if isinstance(column, pa.Array):
        return column.take(positions)
    if isinstance(column, dict):
        return {name: cells.take(positions) for name, cells in column.items()}
    is_sequence = isinstance(column, Sequence) and not isinstance(column, str)
    return [column[position] for position in positions.tolist()] if is_sequence else column


def _uniform_columns(path: Path) -> tuple[str, ...]:
    """List a file's columns, or none unless every row has exactly those.

    A column that a person has added, such as a label, is their work and must not be overwritten.
    """
    suffix = path.suffix.lower()
    with suppress(ValueError, TypeError, csv.Error, pa.ArrowException):
        if suffix == ".parquet":
            return tuple(parquet.read_schema(path).names)
        with path.open(encoding="utf-8-sig", newline="") as file:
            if suffix == ".jsonl":
                (columns,) = {tuple(json.loads(line)) for line in file}
                return columns
            allow_cells_of(path.stat().st_size)
            rows = csv.reader(file, delimiter="\t" if suffix == ".tsv" else ",")
            columns = tuple(next(rows, ()))
            return columns if all(len(row) == len(columns) for row in rows) else ()
    return ()
