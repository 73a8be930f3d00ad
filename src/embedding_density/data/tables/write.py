"""Write tables so that text stays text in a spreadsheet, and reads back as it was."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

from ..storage.atomic import atomic_write
from .csv_dialects import FORMULA

_FORMULA = re.compile(FORMULA)
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def write_table(table: pa.Table, path: Path) -> None:
    """Write a table atomically, as the CSV, TSV, JSON Lines or Parquet that the suffix says."""
    suffix = path.suffix.lower()
    with atomic_write(path) as scratch:
        if suffix == ".parquet":
            parquet.write_table(table, scratch)
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
            if suffix != ".jsonl":
                writer.writerow(_cells(pa.array(table.column_names)))
            for batch in table.to_batches(16384):
                if suffix == ".jsonl":
                    file.writelines(_to_json(row) + "\n" for row in batch.to_pylist())
                else:
                    writer.writerows(zip(*map(_cells, batch.columns), strict=True))


def _cells(column: pa.Array) -> list[Any]:
    """Format a column for CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_list(column.type):
        return _as_json(column).to_pylist()
    if pa.types.is_boolean(column.type) or pa.types.is_float32(column.type):
        return pc.cast(column, pa.string()).to_pylist()
    cells = column.to_pylist()
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return cells
    return [
        f"'{cell}" if cell and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell for cell in cells
    ]


def _as_json(values: pa.Array) -> pa.Array:
    """Encode each cell, which may be a list or a record, as one JSON string.

    Arrow joins the parts, and each distinct text is encoded once, which is much faster than going row by row.
    """
    if pa.types.is_list(values.type):
        lists = pa.ListArray.from_arrays(pc.subtract(values.offsets, values.offsets[0]), _as_json(values.flatten()))
        return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")
    if pa.types.is_struct(values.type):
        parts: list[Any] = []
        for field, cells in zip(values.type, values.flatten(), strict=True):
            parts += [f"{', ' if parts else '{'}{_to_json(field.name)}: ", _as_json(cells)]
        return pc.binary_join_element_wise(*parts, "}", "")
    if pa.types.is_floating(values.type):
        return values.cast(pa.string())
    distinct = pc.dictionary_encode(values, null_encoding="encode")
    return pa.array(map(_to_json, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
