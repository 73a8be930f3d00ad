"""Get the column and row names of data frames, without importing pandas or Polars."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import InputError, preview


def column_names(values: Any) -> list[Any]:
    """List the column names of a frame or an Arrow table. Anything else has none."""
    names = getattr(values, "column_names" if hasattr(values, "to_pydict") else "columns", None)
    return [] if names is None else list(names)


def named_columns(values: Any) -> dict[str, Any] | None:
    """Get the columns, by name, of a frame, an Arrow table, a record array, a mapping or a list of mappings.

    Anything else gives None, and so does a frame whose columns only have their library's default names.
    """
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        values = {key: [row.get(key) for row in values] for key in dict.fromkeys(key for row in values for key in row)}
    if isinstance(values, Mapping):
        return {str(key): column for key, column in values.items()}
    keys = column_names(values) or getattr(getattr(values, "dtype", None), "names", None)
    if not keys or all(key in (number, f"column_{number}") for number, key in enumerate(keys)):
        return None
    if len(set(map(str, keys))) < len(keys):
        raise InputError(f"The frame's columns ({preview(keys, 8)}) repeat a name. Give each its own.")
    return {str(key): values[key] for key in keys}


def row_names(values: Any, ids: Sequence[str]) -> list[str] | None:
    """Get the index of a pandas frame or column if it holds any of the `ids`, and otherwise None.

    An integer index is ignored, since it is usually only left over from a shuffle.
    """
    keys = values.index.tolist() if hasattr(values, "iloc") else []
    return keys if all(isinstance(key, str) for key in keys) and not set(keys).isdisjoint(ids) else None
