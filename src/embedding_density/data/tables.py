"""Reading tables, as programs write them and as spreadsheets save them."""

import csv
import io
import json
import re
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from ..arrays import Floats
from ..errors import InputError, first_line, some
from .items import Label, as_text
from .places import Place, size_of

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
MAX_TABLE_BYTES = 4 * 1024**3
# Text that a spreadsheet would run as a formula. Our CSV files put an apostrophe before it.
FORMULA = r"'*[=+\-@\t\r]"
_LINES_ABOVE_HEADER = 30


class Table:
    """Columns by their lower-case names; `headers` keeps the names as they were written."""

    def __init__(self, path: Place, table: pa.Table) -> None:
        self.path, self._metadata = path, table.schema.metadata or {}
        columns = zip(table.column_names, table.columns, strict=True)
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

    def as_written(self, name: str) -> list[Label]:
        column = self._column(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"The {name!r} column of {self.path} holds lists or objects. Give one value a row.")
        return as_text(np.array(column.to_pylist(), dtype=object))

    def text(self, name: str) -> list[Label]:
        return [(cell or "").strip() or None for cell in self.as_written(name)]

    def keys(self, name: str) -> list[str]:
        """A column that names the items, as written."""
        cells = [cell or "" for cell in self.as_written(name)]
        for row, cell in enumerate(cells):
            if not cell.strip():
                raise InputError(f"Data row {row + 1} of {self.path} has no {name}. Fill it in, or delete the row.")
        return cells

    def ids(self, rows: int) -> list[str]:
        return self.keys("id") if "id" in self else list(map(str, range(rows)))

    def labels(self) -> list[Label] | None:
        """A Hugging Face data set stores numbers, with their names beside the table; -1 is no label."""
        names = {name: self._class_names(name) for name in ("label", "labels")}
        column = "labels" if names["labels"] and "label" not in self else "label"
        labels = self.text(column) if column in self else []
        if names[column]:
            labels = [names[column].get(label or "") for label in labels]
        return labels if any(labels) else None

    def _class_names(self, column: str) -> dict[str, str]:
        try:
            names = json.loads(self._metadata[b"huggingface"])["info"]["features"][column]["names"]
        except (KeyError, ValueError, TypeError):
            return {}
        return {str(number): str(name) for number, name in enumerate(names)}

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


def read_table(path: Place, *, key: tuple[str, ...]) -> Table:
    """The header is the first line that has one of the `key` columns."""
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
            loaded = _parse_json_lines(text, path) if suffix == ".jsonl" else _parse_delimited(text, path, key)
    except (pa.ArrowException, csv.Error, UnicodeError, OSError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Fix the file, or save it again.") from error
    if not loaded.num_rows:
        raise InputError(f"{path} has no rows. Give at least one item.")
    return Table(path, loaded)


def _check_file(path: Place) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path.")
    if size_of(path) > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB. Split it.")


def read_text(path: Place) -> str:
    _check_file(path)
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def _parse_json_lines(text: str, path: Place) -> pa.Table:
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


def _parse_delimited(text: str, path: Place, key: tuple[str, ...]) -> pa.Table:
    header = find_header(text, key)
    if header is None:
        raise InputError(f"{path} has no header with a column named {' or '.join(key)}. Add one.")
    names, delimiter, start = header
    if len(names) == 1:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else delimiter
    body = text[start:]
    numbered = [str(position) for position in range(len(names))]
    if "text" in key and "text" in (name.strip().lower() for name in names):
        return _parse_texts(text[:start], body, delimiter, names, path)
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
        rows = _even_rows(body, len(names), path, above, delimiter=delimiter, skipinitialspace=True)
        table = pa.table(_as_columns(rows, len(names)), names=numbered)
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


def _parse_texts(head: str, body: str, delimiter: str, names: list[str], path: Place) -> pa.Table:
    """Strictly, since a stray quote in a text would otherwise vanish, or swallow the rows below it."""
    lowered, lines_above = [name.strip().lower() for name in names], head.count("\n")
    # Spaces after a delimiter belong to the text, unless the header has them too.
    is_spaced = f"{delimiter} " in head.splitlines()[-1]
    dialect = {"delimiter": delimiter, "strict": True, "skipinitialspace": is_spaced}
    try:
        rows = _even_rows(body, len(names), path, lines_above, **dialect)
    except InputError:
        if delimiter != "\t":
            raise
        # Many programs write tabs and no quotes at all.
        rows = _even_rows(body, len(names), path, lines_above, delimiter="\t", quoting=csv.QUOTE_NONE)
    is_numbered = "id" not in lowered
    # An empty row keeps its place where places are the ids. Spreadsheets add more at the end.
    while rows and len(names) > 1 and not "".join(rows[-1]).strip():
        rows.pop()
    columns = _as_columns([row for row in rows if is_numbered or "".join(row).strip()], len(names))
    named = zip(lowered, columns, strict=True)
    return pa.table([cells if name == "text" else _without_apostrophe(cells) for name, cells in named], names)


def _as_columns(rows: list[list[str]], width: int) -> list[pa.Array]:
    return [pa.array([row[position] for row in rows], pa.large_string()) for position in range(width)]


def _even_rows(body: str, width: int, path: Place, lines_above: int, **dialect: Any) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(body), 2**31 - 1)))
    reader, rows, line = csv.reader(io.StringIO(body, newline=""), **dialect), [], lines_above + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"Line {lines_above + reader.line_num} of {path} has {len(row)} cells, but the header has "
                    f"{width}. Put quotes around cells that contain {dialect['delimiter']!r}."
                )
            rows += [row[:width] + [""] * (width - len(row))] if row else []
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} of {path} has a stray quote ({error}). Put quotes around that cell, and double those in it."
        ) from error
    return rows
