"""Read a CSV, TSV, JSON Lines or Parquet file into a `Table`, with errors that name the row and column."""

import csv
import json
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

from ...arrays import Bools, Floats
from ...errors import InputError, first_line, preview
from ..items import Items
from ..labels import Label, as_text, label_column, read_labels
from ..storage.paths import PathOrS3, size_of
from .carried import carried_columns
from .csv_dialects import parse_delimited

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
MAX_TABLE_BYTES = 4 * 1024**3
_NON_LABEL_COLUMNS = ("id", "path", "text", "group")
_MISSING_NUMBERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "None", "null", "NULL")
# As spreadsheets save them in English, German, French, Spanish and Italian.
_TRUE = {"true", "1", "1.0", "yes", "wahr", "vrai", "verdadero", "vero"}
_FALSE = {"false", "0", "0.0", "no", "falsch", "faux", "falso", ""}


class EmptyTable(InputError):
    """A table has a header but no rows."""


class Table:
    """A table whose columns are looked up by lower-case name, and read as text or as numbers.

    `headers` keeps the names as they were written. `path` is the file, or what messages call a table in memory.
    """

    def __init__(self, path: PathOrS3 | str, table: pa.Table) -> None:
        self.path, self.size, self._metadata = path, table.num_rows, table.schema.metadata or {}
        columns = zip(table.column_names, table.columns, strict=True)
        self._columns = [(name.strip(), column) for name, column in columns if name.strip()]
        self.headers = [name for name, _ in self._columns]

    def __contains__(self, name: str) -> bool:
        return name in map(str.lower, self.headers)

    def _column(self, name: str) -> pa.ChunkedArray:
        found = [column for header, column in self._columns if header == name]
        found = found or [column for header, column in self._columns if header.lower() == name]
        if not found:
            raise InputError(f"{self.path} has no {name!r} column, only {preview(self.headers, 8)}. Add it.")
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}. Keep one.")
        return found[0]

    def as_written(self, name: str) -> list[Label]:
        """Read a column as strings, spaces included, with None for an empty cell."""
        column = self._column(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"The {name!r} column of {self.path} holds lists or objects. Give one value a row.")
        return as_text(np.array(column.to_pylist(), dtype=object))

    def text(self, name: str) -> list[Label]:
        """Read a column as stripped strings, with None for a blank cell."""
        return [(cell or "").strip() or None for cell in self.as_written(name)]

    def keys(self, name: str) -> list[str]:
        """Read a column that names the items, as written. A blank cell is an error."""
        cells = [cell or "" for cell in self.as_written(name)]
        for row, cell in enumerate(cells):
            if not cell.strip():
                raise InputError(f"Data row {row + 1} of {self.path} has no {name}. Fill it in, or delete the row.")
        return cells

    def flags(self, name: str) -> Bools:
        """Read a column of true and false. An empty cell is false."""
        cells = [(cell or "").lower() for cell in self.text(name)]
        if strange := sorted(set(cells) - _TRUE - _FALSE):
            raise InputError(f"The {name} column of {self.path} holds {preview(strange)}. Write true or false there.")
        return np.array([cell in _TRUE for cell in cells], bool)

    def list_at(self, name: str, row: int) -> list[Any]:
        """Read one cell that holds a list, or its JSON. Any other cell gives an empty list."""
        cell = self._column(name)[row].as_py()
        with suppress(ValueError):
            cell = json.loads(cell) if isinstance(cell, str) else cell
        return cell if isinstance(cell, list) else []

    def ids(self, rows: int, prefix: str) -> list[str]:
        """Read the `id` column or, if there is none, number the rows after `prefix`."""
        return self.keys("id") if "id" in self else [f"{prefix}{row}" for row in range(rows)]

    def as_items(self, ids: list[str], read: list[str], **fields: Any) -> Items:
        """Make `Items` with these `fields`, and the table's labels, groups and columns but those already `read`.

        A Hugging Face data set stores its labels as numbers, which are replaced by the names in its metadata.
        """
        items = Items(ids, **fields).given(None, groups=self.text("group") if "group" in self else None)
        class_names = self._class_names()
        column = label_column(self.headers, [header for header in self.headers if header in class_names])
        if column:
            cells = self._column(column if column in class_names else column.lower()).to_pylist()
            stripped = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
            labels = read_labels(stripped, ids, f"The {column!r} column of {self.path}").texts
            items.class_names = class_names.get(column)
            if items.class_names:
                names: dict[Label, str] = {str(number): name for number, name in enumerate(items.class_names)}
                labels = list(map(names.get, labels))
            items.labels = labels if any(labels) else None
        else:
            items.other_columns = [header for header in self.headers if header.lower() not in _NON_LABEL_COLUMNS]
        used = {*read, "group", (column or "").lower()}
        items.carried = carried_columns({name: cells for name, cells in self._columns if name.lower() not in used})
        return items

    def _class_names(self) -> dict[str, list[str]]:
        """Read the class names of each `ClassLabel` column from Hugging Face's metadata."""
        with suppress(KeyError, ValueError, TypeError, AttributeError):
            features = json.loads(self._metadata[b"huggingface"])["info"]["features"]
            return {name: list(map(str, each["names"])) for name, each in features.items() if "names" in each}
        return {}

    def numbers(self, name: str) -> Floats:
        """Read a column as floats, with NaN for an empty cell. Decimal commas and percentages are understood."""
        column = self._column(name)
        try:
            return pc.cast(column, pa.float64()).to_numpy()
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            return np.array([self._parse_number(cell, row, name) for row, cell in enumerate(self.text(name))])

    def _parse_number(self, cell: Label, row: int, name: str) -> float:
        # Scores have no thousands, so a comma is a decimal comma.
        written = (
            ("nan" if not cell or cell in _MISSING_NUMBERS else cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
        )
        try:
            return float(written[:-1]) / 100 if written.endswith("%") else float(written)
        except ValueError:
            raise InputError(
                f"Data row {row + 1} of {self.path} has {cell!r} as its {name}. Write a plain number there."
            ) from None


def read_table(path: PathOrS3, *, key: tuple[str, ...]) -> Table:
    """Read a table file of the kind that its suffix says.

    In CSV and TSV, the header is the first line that has one of the `key` columns.
    """
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(f"Cannot read {path} as a table. Save it as {', '.join(TABLE_SUFFIXES)}.")
    try:
        if suffix == ".parquet":
            _check_file(path)
            with path.open("rb") as file:
                loaded = parquet.ParquetFile(file).read(use_threads=False)
        else:
            text = read_text(path)
            loaded = parse_json_lines(text, path) if suffix == ".jsonl" else parse_delimited(text, path, key)
    except (pa.ArrowException, csv.Error, UnicodeError, OSError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Fix the file, or save it again.") from error
    if not loaded.num_rows:
        raise EmptyTable(f"{path} has no rows. Give at least one item.")
    return Table(path, loaded)


def _check_file(path: PathOrS3) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path.")
    if size_of(path) > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB. Split it.")


def read_text(path: PathOrS3) -> str:
    """Read a UTF-8 file, local or in S3, dropping a byte order mark."""
    _check_file(path)
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def parse_json_lines(text: str, path: PathOrS3) -> pa.Table:
    """Parse one JSON object per line into a table that has a column for every key."""
    records = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
            if "\\ud" in line.lower():
                json.dumps(records[-1], ensure_ascii=False).encode()
        except UnicodeError as error:
            raise InputError(
                f"Line {number} of {path} holds half of a character, as a cut emoji leaves. Fix it."
            ) from error
        except (ValueError, TypeError) as error:
            raise InputError(f"Line {number} of {path} is not a JSON object. Write one object a line.") from error
        if records and not isinstance(records[-1].get("text"), str | None):
            records[-1]["text"] = json.dumps(records[-1]["text"], ensure_ascii=False)
    return from_records(records)


def from_records(records: list[dict[str, Any]]) -> pa.Table:
    """Make a table that has a column for every key of any record."""
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: as_column([record.get(name) for record in records]) for name in names})


def as_column(cells: list[Any]) -> pa.Array:
    """Convert cells to an Arrow column of strings, because one column may mix 3 and "3".

    Lists and objects stay nested where Arrow can hold them.
    """
    if any(isinstance(cell, list | dict) for cell in cells):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells)
    return pa.array(as_text(np.fromiter(cells, dtype=object)), pa.string())
