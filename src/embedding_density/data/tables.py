"""Reading tables, as programs write them and as spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from ..arrays import Floats
from ..errors import InputError, first_line, some
from .items import Label, as_text

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
MAX_TABLE_BYTES = 4 * 1024**3
# Text that a spreadsheet would run as a formula. Our CSV files put an apostrophe before it.
FORMULA = r"'*[=+\-@\t\r]"
_LINES_ABOVE_HEADER = 30


class Table:
    """Columns by their lower-case names; `headers` keeps the names as they were written."""

    def __init__(self, path: Path, columns: list[tuple[str, pa.ChunkedArray]]) -> None:
        self.path = path
        self._columns = [(name.strip(), column) for name, column in columns if name.strip()]
        self.headers = [name for name, _ in self._columns]

    def __contains__(self, name: str) -> bool:
        return name in map(str.lower, self.headers)

    def _column(self, name: str) -> pa.ChunkedArray:
        found = [column for header, column in self._columns if header == name]
        found = found or [column for header, column in self._columns if header.lower() == name]
        if not found:
            raise InputError(f"{self.path} has no {name!r} column, only {some(self.headers, 8)}. Add it.")
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}. Keep one.")
        return found[0]

    def _cells(self, name: str) -> list[Label]:
        column = self._column(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"The {name!r} column of {self.path} holds lists or objects. Give one value a row.")
        return as_text(np.array(column.to_pylist(), dtype=object))

    def text(self, name: str) -> list[Label]:
        return [(cell or "").strip() or None for cell in self._cells(name)]

    def keys(self, name: str) -> list[str]:
        """A column that names the items, as written."""
        cells = [cell or "" for cell in self._cells(name)]
        for row, cell in enumerate(cells):
            if not cell.strip():
                raise InputError(f"Data row {row + 1} of {self.path} has no {name}. Fill it in, or delete the row.")
        return cells

    def numbers(self, name: str) -> Floats:
        """Empty cells are NaN."""
        column = self._column(name)
        try:
            return pc.cast(column, pa.float64()).to_numpy()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return np.array([self._number(cell, row, name) for row, cell in enumerate(self.text(name))])

    def _number(self, cell: Label, row: int, name: str) -> float:
        # Scores have no thousands, so a comma is a decimal comma.
        written = (cell or "nan").replace(",", ".").replace("\N{MINUS SIGN}", "-")
        try:
            return float(written[:-1]) / 100 if written.endswith("%") else float(written)
        except ValueError:
            raise InputError(
                f"Data row {row + 1} of {self.path} has {cell!r} as its {name}. Write a plain number there."
            ) from None


def read_table(path: Path, *, key: tuple[str, ...]) -> Table:
    """The header is the first line that has one of the `key` columns."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(f"Cannot read {path} as a table. Save it as {', '.join(TABLE_SUFFIXES)}.")
    try:
        if suffix == ".parquet":
            _check_file(path)
            loaded = parquet.ParquetFile(path).read()
        else:
            text = read_text(path)
            loaded = _parse_json_lines(text, path) if suffix == ".jsonl" else _parse_delimited(text, path, key)
    except (pa.ArrowException, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Fix the file, or save it again.") from error
    if not loaded.num_rows:
        raise InputError(f"{path} has no rows. Give at least one item.")
    return Table(path, list(zip(loaded.column_names, loaded.columns, strict=True)))


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB. Split it.")


def read_text(path: Path) -> str:
    _check_file(path)
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def _parse_json_lines(text: str, path: Path) -> pa.Table:
    records = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError) as error:
            raise InputError(f"Line {number} of {path} is not a JSON object. Write one object a line.") from error
    names = dict.fromkeys(name for record in records for name in record)
    # As text, because one column may mix 3 and "3".
    columns = {name: np.fromiter((record.get(name) for record in records), dtype=object) for name in names}
    return pa.table({name: pa.array(as_text(cells), pa.string()) for name, cells in columns.items()})


def find_header(text: str, key: tuple[str, ...]) -> tuple[list[str], str, int] | None:
    """The header's cells, its delimiter, and where the data starts."""
    for line in islice(re.finditer(r"[^\r\n]+", text), _LINES_ABOVE_HEADER):
        splits = [(next(csv.reader([line[0]], delimiter=mark, skipinitialspace=True)), mark) for mark in ",;\t"]
        named = [(cells, mark) for cells, mark in splits if any(cell.strip().lower() in key for cell in cells)]
        if named:
            return *max(named, key=lambda split: len(split[0])), line.end()
    return None


def _parse_delimited(text: str, path: Path, key: tuple[str, ...]) -> pa.Table:
    header = find_header(text, key)
    if header is None:
        raise InputError(f"{path} has no header with a column named {' or '.join(key)}. Add one.")
    names, delimiter, start = header
    if len(names) == 1:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else delimiter
    body = text[start:]
    numbered = [str(position) for position in range(len(names))]
    try:
        if f'{delimiter} "' in body:
            raise pa.ArrowInvalid("Arrow would keep the quotes that follow a space")
        table = arrow_csv.read_csv(
            pa.BufferReader(body.encode()),
            # Arrow's threads can still hold a Python buffer when the program exits, and then abort it.
            arrow_csv.ReadOptions(column_names=numbered, block_size=1 << 24, use_threads=False),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string())),
        )
    except pa.ArrowInvalid:
        # Arrow is quick but takes only rows of one length; typed files are often ragged.
        above = text.count("\n", 0, start)
        rows = list(_even_rows(body, delimiter, len(names), path, above))
        table = pa.table({name: pa.array([row[int(name)] for row in rows], pa.string()) for name in numbered})
    filled = np.zeros(table.num_rows, dtype=bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    columns = [_without_apostrophe(column) for column in table.filter(pa.array(filled)).columns]
    return pa.table(columns, names=names)


def _without_apostrophe(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.starts_with(column, "'")).as_py():
        return pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1")
    return column


def _even_rows(body: str, delimiter: str, width: int, path: Path, lines_above: int) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(body, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"Line {lines_above + reader.line_num} of {path} has {len(row)} cells, but the header has "
                f"{width}. Put quotes around cells that contain {delimiter!r}."
            )
        yield row[:width] + [""] * (width - len(row))
