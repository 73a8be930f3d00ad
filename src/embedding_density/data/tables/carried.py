"""A source table's other columns, such as `camera`, which are carried along into the output table."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..labels import as_text

type Carried = dict[str, pa.Array]
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def carried_columns(columns: Mapping[str, Any]) -> Carried:
    """Convert the columns that are worth carrying: all but a classifier's scores, raw bytes and arrays."""
    wanted = {name: cells for name, cells in columns.items() if not name.lower().startswith(("logit_", "prob_"))}
    return {name: as_carried(cells) for name, cells in wanted.items() if not _is_bulky(cells)}


def _is_bulky(cells: Any) -> bool:
    if isinstance(cells, pa.ChunkedArray):
        is_vector = pa.types.is_floating(getattr(cells.type, "value_type", pa.null()))
        return is_vector or "binary" in str(cells.type)
    return isinstance(cells[0], bytes) or getattr(cells[0], "ndim", 0) > 0 or hasattr(cells[0], "tobitmap")


def as_carried(cells: Any) -> pa.Array:
    """Convert a column to one that every output format can hold: numbers and flags as they are, the rest as text."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        column = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else pa.array(cells, from_pandas=True)
        if pa.types.is_floating(column.type):
            return pc.if_else(pc.is_finite(column), column, None)
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            return column
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            return column.cast(pa.string())
    cells = cells.to_pylist() if isinstance(cells, pa.ChunkedArray) else cells
    flat = (_to_json(cell) if isinstance(cell, list | dict) else cell for cell in cells)
    texts = as_text(np.fromiter(flat, object))
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def concat_carried(parts: Sequence[Carried], sizes: Sequence[int]) -> Carried:
    """Concatenate several sources' columns, with empty cells where a source lacks one."""
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        types = {part[name].type for part in parts if name in part}
        kind = types.pop() if len(types) == 1 else pa.string()
        pieces = (part.get(name, pa.nulls(size)) for part, size in zip(parts, sizes, strict=True))
        joined[name] = pa.concat_arrays([piece.cast(kind) for piece in pieces])
    return joined


def without_clashes(carried: Carried, taken: Collection[str]) -> Carried:
    """Put `source_` before each name that the output has a column of its own for."""
    renamed: Carried = {}
    for name, column in carried.items():
        while name.lower() in taken or name in renamed:
            name = f"source_{name}"
        renamed[name] = column
    return renamed
