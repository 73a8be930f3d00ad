"""Parse CSV and TSV as programs write it, as spreadsheets save it and as people type it."""

import csv
import io
import re
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ...errors import InputError, preview
from ..storage.paths import PathOrS3

# Text that a spreadsheet would run as a formula. Our CSV files put an apostrophe before it.
FORMULA = r"'*[=+\-@\t\r]"
_MAX_HEADER_LINE = 30
_MARKDOWN_FENCE = "```"


def find_header(text: str, key: tuple[str, ...]) -> tuple[list[str], str, int] | None:
    """Find the first line that has a `key` column, and return its cells, its delimiter and where it ends."""
    for line in islice(re.finditer(r"[^\r\n]+", text), _MAX_HEADER_LINE):
        splits = [(next(csv.reader([line[0]], delimiter=mark, skipinitialspace=True)), mark) for mark in ",;\t"]
        named = [(cells, mark) for cells, mark in splits if any(cell.strip().lower() in key for cell in cells)]
        if named:
            return *max(named, key=lambda split: len(split[0])), line.end()
    return None


def parse_delimited(text: str, path: PathOrS3, key: tuple[str, ...]) -> pa.Table:
    """Parse CSV or TSV text into a table of strings, skipping title lines and blank rows."""
    header = find_header(text, key)
    if header is None:
        raise InputError(f"{path} has no header with a column named {' or '.join(key)}. Add one.")
    names, delimiter, start = header
    if len(names) == 1:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else delimiter
    body = text[start:]
    if text.lstrip().startswith(_MARKDOWN_FENCE):
        body = body.rstrip().removesuffix(_MARKDOWN_FENCE)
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
        rows = _parse_rows(body, len(names), path, above, delimiter=delimiter, skipinitialspace=True)
        table = pa.table(_as_columns(rows, len(names)), names=numbered)
    filled = np.zeros(table.num_rows, dtype=bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    columns = [_without_apostrophe(column) for column in table.filter(pa.array(filled)).columns]
    return pa.table(columns, names=names)


def _without_apostrophe(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the apostrophe that our own files put before text that looks like a formula."""
    if pc.any(pc.starts_with(column, "'")).as_py():
        return pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1")
    return column


def _parse_texts(head: str, body: str, delimiter: str, names: list[str], path: PathOrS3) -> pa.Table:
    """Parse a table that has a `text` column, whose spaces, quotes and empty cells must all be kept."""
    lowered = [name.strip().lower() for name in names]
    *above, header = csv.reader(filter(None, head.splitlines()), delimiter=delimiter)
    # Lines as full as the header are no title: then a data row happens to hold the word "text".
    full = [cells for cells in above if sum(map(bool, cells)) >= sum(map(bool, names))]
    if len(full) > (len(names) == 1 or not {"id", "label", "path"}.isdisjoint(lowered)):
        raise InputError(f"{path} has no 'path' or 'text' column, only {preview(full[0], 8)}. Add one.")
    # Spaces after a delimiter belong to the text, unless the header has them too.
    is_spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    rows = _parse_text_rows(body, len(names), path, head.count("\n"), delimiter, is_spaced)
    # An empty row keeps its place where places are the ids. Spreadsheets add more at the end.
    while rows and (not rows[-1] or (len(names) > 1 and not "".join(rows[-1]).strip())):
        rows.pop()
    if len(names) > 1:
        rows = [row for row in rows if "".join(row).strip() or (len(row) > 1 and "id" not in lowered)]
    named = zip(lowered, _as_columns(rows, len(names)), strict=True)
    # Only in our own tables, which have digests, is an apostrophe before a text known to be no part of it.
    verbatim = None if "digest" in lowered else "text"
    return pa.table([cells if name == verbatim else _without_apostrophe(cells) for name, cells in named], names)


def _parse_text_rows(
    body: str, width: int, path: PathOrS3, above: int, delimiter: str, is_spaced: bool
) -> list[list[str]]:
    """Split a table of texts into rows, falling back to TSV without quoting.

    Parsing is strict, since a stray quote in a text would otherwise vanish, or swallow the rows below it.
    """
    line_end = "\n" if body.startswith(("\n", "\r\n")) else ""  # as the header's
    # Many programs write tabs and no quotes at all.
    unquoted = [line.split("\t") if line else [] for line in re.split("\r?\n", body)[1:]] if delimiter == "\t" else []
    may_be_unquoted = any(unquoted) and all(len(row) == width for row in unquoted if row)
    try:
        rows = _parse_rows(
            body, width, path, above, line_end, delimiter=delimiter, strict=True, skipinitialspace=is_spaced
        )
    except InputError:
        if may_be_unquoted:
            return unquoted
        raise
    if may_be_unquoted and width > 1 and sum(map(bool, rows[1:])) != sum(map(bool, unquoted)):
        raise InputError(
            f"Cannot tell whether the quotes in {path} join lines or belong to the texts. Save it as .jsonl."
        )
    return rows[1:]


def _as_columns(rows: list[list[str]], width: int) -> list[pa.Array]:
    """Transpose rows into `width` columns, padding short rows with empty cells."""
    return [pa.array([row[at] if at < len(row) else "" for row in rows], pa.large_string()) for at in range(width)]


def allow_cells_of(characters: int) -> None:
    """Raise the `csv` module's limit on a cell's length, which a long text may pass."""
    csv.field_size_limit(max(csv.field_size_limit(), min(characters, 2**31 - 1)))


def _parse_rows(
    body: str, width: int, path: PathOrS3, lines_above: int, line_end: str = "", **dialect: Any
) -> list[list[str]]:
    """Split text into rows with the `csv` module. Errors give the line, counting `lines_above` the body."""
    allow_cells_of(len(body))
    reader, rows, line = csv.reader(io.StringIO(body, newline=line_end), **dialect), [], lines_above + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"Line {lines_above + reader.line_num} of {path} has {len(row)} cells, but the header has "
                    f"{width}. Put quotes around cells that contain {dialect['delimiter']!r}."
                )
            rows.append(row)
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} of {path} has a stray quote or line break. Put quotes around that cell, and "
            "double those in it."
        ) from error
    return rows
