"""Convert labels, predicted classes and ids, from any container or dtype, to one string for each item."""

import datetime
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from enum import Enum
from numbers import Number
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from ..arrays import Objects, as_array, is_missing
from ..errors import InputError, pluralize, preview
from .tables.data_frames import named_columns, row_names

type Label = str | None

# A reviewer's label for an item of no class. Any prediction for it is wrong.
NO_CLASS = "none of these"
# How NumPy, pandas, spreadsheets and databases write a missing value as text.
_MISSING = {"", "nan", "NaN", "<NA>", "NaT", "#N/A", r"\N"}
# These stand for a missing label too, unless a classifier has a class of that name.
PLACEHOLDERS = {"NA", "N/A", "n/a", "None", "null", "NULL", "?", "-1", "-1.0", "-100", "-100.0"}
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_SCALARS = (str, bytes, Number, np.generic, os.PathLike, UUID, Enum, datetime.date)
_OTHER_LABEL_COLUMNS = ("class", "class_name", "category", "target", "cls")


class Labels(NamedTuple):
    """Each item's label as text, and whether all of them came as integers."""

    texts: list[Label]
    are_integers: bool


def read_labels(values: Any, ids: Sequence[str], name: str = "labels") -> Labels:
    """Read one class for each of the items `ids`. `name` is what messages call the values."""
    cells = one_per_item(values, ids, name)
    texts = without_missing(as_text(cells))
    are_numbers = cells.dtype.kind in "iubf" or not any(isinstance(cell, str | bytes) for cell in cells)
    return Labels(texts, are_numbers and all(text is None or text.lstrip("-").isdigit() for text in set(texts)))


def one_per_item(values: Any, ids: Sequence[str], name: str) -> Objects:
    """Turn a sequence, a column, a one-hot matrix or a mapping from ids into an array with one value per item."""
    if isinstance(values, str | bytes | Set) or not isinstance(values, Iterable):
        raise InputError(f"{name} must have one value for each item, in their order, but is a {type(values).__name__}.")
    if isinstance(values, Mapping):
        return _by_id(list(values), _cells(values.values(), name), ids, name)
    keys, columns = row_names(values, ids), None if isinstance(values, list) else named_columns(values)
    if columns and len(columns) > 1:
        keys = columns.pop("id", keys)
        column = "prediction" if name == "predictions" else label_column(columns)
        values = columns[column] if column in columns else np.column_stack(list(columns.values()))
    cells = _cells(values, name)
    if cells.ndim > 1:
        cells = cells.reshape(-1) if cells.size == max(cells.shape) == len(ids) else _from_one_hot(cells, columns, name)
    if keys is not None:
        return _by_id(keys, cells, ids, name)
    if cells.shape != (len(ids),):
        raise InputError(f"{name} has shape {cells.shape}, but there are {pluralize(len(ids), 'item')}. Give one each.")
    return cells


def _cells(values: Any, name: str) -> Objects:
    """Convert any iterable to an array: flat for scalars, and a matrix for rows of one length.

    One-hot rows with missing ones among them are decoded here, since they form no matrix.
    """
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    elif hasattr(values, "__array__") and (values := as_array(values)).dtype != object:
        return values
    listed = list(values)
    if not all(issubclass(kind, str | int | float | None) for kind in set(map(type, listed))):
        listed = [_to_python(value, name) for value in listed]
    rows = [value for value in listed if isinstance(value, list)]
    if not rows:
        return np.fromiter(listed, object)
    if len(set(map(len, rows))) > 1 or len(rows) < sum(not is_missing(value) for value in listed):
        raise _several_values_error(name)
    if len(rows) == len(listed):
        return np.array(rows, object)
    classes = iter(_from_one_hot(np.array(rows, object), None, name).tolist())
    return np.array([next(classes) if isinstance(value, list) else None for value in listed], object)


def _to_python(value: Any, name: str) -> Any:
    """Convert one cell to a scalar or to a list of two or more. Other objects are refused."""
    if hasattr(value, "__array__") and not isinstance(value, np.generic) and not is_missing(value):
        value = as_array(value).tolist()
    if isinstance(value, list | tuple):
        inner = [_to_python(each, name) for each in value]
        return inner if len(inner) > 1 else next(iter(inner), None)
    if not isinstance(value, _SCALARS) and not is_missing(value):
        raise InputError(f"{name} must hold names or numbers, but holds a {type(value).__name__}. Give one an item.")
    return value


def _from_one_hot(matrix: Objects, columns: Collection[str] | None, name: str) -> Objects:
    """Find the class of each one-hot row: its column's name, or else its number."""
    is_hot = matrix == 1
    if matrix.ndim > 2 or not (is_hot | (matrix == 0)).all() or (is_hot.sum(axis=1) != 1).any():
        raise _several_values_error(name)
    return np.array(list(columns), object)[is_hot.argmax(axis=1)] if columns else is_hot.argmax(axis=1)


def _several_values_error(name: str) -> InputError:
    scores = " If they are scores, pass them as logits or probabilities." if name == "predictions" else ""
    return InputError(f"{name} has several values for an item, and is not one-hot. Give one class each.{scores}")


def _by_id(keys: Any, cells: Objects, ids: Sequence[str], name: str) -> Objects:
    """Reorder values that are keyed by id to the order of `ids`, with None where one is missing."""
    known = dict(zip(as_text(_cells(keys, "id")), cells.tolist(), strict=True))
    if len(known) < len(cells):
        raise InputError(f"{name} lists an id more than once. Keep one value for each item.")
    if known.keys().isdisjoint(ids):
        raise InputError(f"{name} is for the ids {preview(known, 3)}, but the items are {preview(ids, 3)}.")
    return _cells(map(known.get, ids), name)


def as_text(values: Any) -> list[Label]:
    """Convert values of any type to strings: 3.0 is "3", and a missing value or an empty text is None."""
    array = as_array(values)
    if array.dtype.kind in "iu":
        return list(map(str, array.tolist()))
    # As NumPy's own numbers, so that 0.1 in float32 is not spelled with 17 digits.
    return list(map(_text, array if array.dtype.kind == "f" and array.itemsize < 8 else array.tolist()))


def _text(value: Any) -> Label:
    if type(value) is str:
        return value or None
    if isinstance(value, Enum):
        return _text(value.value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool | np.bool_) or (isinstance(value, float | np.floating) and float(value).is_integer()):
        value = int(value)
    return None if is_missing(value) else str(value) or None


def without_missing(labels: list[Label]) -> list[Label]:
    """Replace the spellings of a missing value by None. If the other labels are numbers, so are words such as NA."""
    distinct = set(filter(None, labels))
    missing = {label for label in distinct if label.strip() in _MISSING}
    words = {label for label in distinct - missing if not _NUMBER.fullmatch(label)}
    if words <= PLACEHOLDERS and len(distinct - missing - words) > 1:
        missing |= words
    return [None if label in missing else label for label in labels] if missing else labels


def without_minus_one(labels: list[Label]) -> list[Label]:
    """Replace -1 by None, as data sets of images mean it, unless the classes are -1 and 1."""
    is_signed = set(labels) - {None} == {"-1", "1"}
    return labels if is_signed else [None if label == "-1" else label for label in labels]


def label_column(headers: Iterable[str], class_labeled: Collection[str] = ()) -> str | None:
    """Pick the column that holds the labels. `class_labeled` are those that a data set declares as classes."""
    named = {header.lower(): header for header in headers if isinstance(header, str)}
    for names in (["label"], ["labels"], [header.lower() for header in class_labeled], _OTHER_LABEL_COLUMNS):
        if found := [named[name] for name in names if name in named]:
            return found[0] if len(found) == 1 else None
    return None
