"""Array type aliases, and conversion of lists, tensors and columns to NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, first_line

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Objects = NDArray[Any]


def as_array(values: Any) -> NDArray[Any]:
    """Convert a list, a column or a torch tensor on any device to a NumPy array."""
    if hasattr(values, "detach"):  # a torch tensor, perhaps on a GPU or in a type that NumPy lacks
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
        return values.numpy()
    return np.asarray(values)


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, NaN, or the marker that NumPy or pandas has for an empty cell."""
    is_marker = type(value).__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant")
    return is_marker or (isinstance(value, float | np.floating) and value != value)


def as_floats(values: Any, name: str) -> Floats:
    """Convert a caller's numbers to a float array, with NaN for missing ones. Errors call them `name`."""
    try:
        array = as_array(values)
        if array.dtype == object:
            array = np.array([np.nan if is_missing(cell) else cell for cell in array.flat]).reshape(array.shape)
        return array if array.dtype.kind == "f" else array.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {first_line(error)}.") from error


def with_nulls(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None throughout nested dictionaries and lists."""
    if isinstance(value, dict):
        return {key: with_nulls(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [with_nulls(inner) for inner in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
