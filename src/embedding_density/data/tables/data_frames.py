"""The names that data frames give their columns and rows, read without importing any frame library."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import InputError, preview


def named_columns(values: Any) -> dict[str, Any] | None:
    """The columns of a frame, an Arrow table, a record array, a mapping or a list of mappings.

    None for anything else, and for a frame whose columns only have their library's default names.
    """
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        values = {key: [row.get(key) for row in values] for key in dict.fromkeys(key for row in values for key in row)}
    if isinstance(values, Mapping):
        return {str(key): column for key, column in values.items()}
    keys = getattr(values, "column_names" if hasattr(values, "to_pydict") else "columns", None)
    keys = getattr(getattr(values, "dtype", None), "names", None) if keys is None else list(keys)
    if not keys or all(key in (number, f"column_{number}") for number, key in enumerate(keys)):
        return None
    if len(set(map(str, keys))) < len(keys):
        raise InputError(f"The frame's columns ({preview(keys, 8)}) repeat a name. Give each its own.")
    return {str(key): values[key] for key in keys}


def row_names(values: Any, ids: Sequence[str]) -> list[str] | None:
    """The index of a pandas frame or column, if it names the items. A numbered one is only left over from a shuffle."""
    keys = values.index.tolist() if hasattr(values, "iloc") else []
    return keys if all(isinstance(key, str) for key in keys) and not set(keys).isdisjoint(ids) else None
