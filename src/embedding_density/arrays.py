"""Array types, and the one way that a caller's numbers become arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, first_line

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Objects = NDArray[Any]


def as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a torch tensor, perhaps on a GPU or in a type that NumPy lacks
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
        return values.numpy()
    return np.asarray(values)


def as_floats(values: Any, name: str) -> Floats:
    try:
        array = as_array(values)
        return array if array.dtype.kind == "f" else array.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {first_line(error)}.") from error
