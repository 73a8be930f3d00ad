"""Validating and normalizing embeddings, and converting them to the types for queries and for storage."""

import sys
from collections.abc import Sequence
from importlib import import_module

import numpy as np

from ..arrays import Floats
from ..errors import InputError, preview
from ..scores.distance import Metric

# Half precision moves cosine distances by about 0.00005, but Euclidean ones by far more.
# These types determine a stored index's vectors and fingerprint.
STORED_TYPES = {"cosine": np.float16, "euclidean": np.float32}
# The most that a vector can lie from its stored copy. It is read when a stored gate decides.
ROUNDING = {"cosine": 2e-7, "euclidean": 0.0}
_ROW_BATCH_SIZE = 2048
_MAX_NORM = 1e17
_MIN_VALUES_FOR_TORCH = 300_000_000


def check_metric(metric: str) -> Metric:
    """Return the metric's name, or refuse an unknown one."""
    if metric not in STORED_TYPES:
        raise InputError(f"The metric must be cosine or euclidean, not {metric!r}.")
    return "cosine" if metric == "cosine" else "euclidean"


def row_bytes(metric: Metric, dimensions: int) -> int:
    """Compute the size of one stored vector."""
    return dimensions * np.dtype(STORED_TYPES[metric]).itemsize


def prepare_each(embeddings: Floats, metric: Metric) -> tuple[Floats, dict[int, str]]:
    """Convert embeddings to float32 queries, of unit length for cosine, leaving out the unusable ones.

    Also returns, by row number, what is wrong with those.
    """
    vectors = np.empty(embeddings.shape, np.float32)
    with np.errstate(over="ignore"):
        _convert(embeddings, vectors)
    exact = embeddings if embeddings.itemsize > 4 else vectors
    lengths = np.sqrt(np.einsum("ij,ij->i", exact, exact, dtype=np.float64))
    faults = {"the embedding holds NaN or infinite values": ~(lengths < _MAX_NORM)}
    if metric == "cosine":
        faults["the embedding is all zeros, which has no cosine distance"] = lengths < 1 / _MAX_NORM
    problems = {row: fault for fault, rows in faults.items() for row in np.flatnonzero(rows).tolist()}
    if problems:
        vectors, lengths = (np.delete(array, list(problems), axis=0) for array in (vectors, lengths))
    if metric == "cosine":
        vectors /= lengths.astype(np.float32)[:, None]
    return vectors, problems


def prepare(embeddings: Floats, metric: Metric, ids: Sequence[str]) -> Floats:
    """Convert embeddings to queries as `prepare_each` does, but raise if any is unusable, naming it by `ids`."""
    vectors, problems = prepare_each(embeddings, metric)
    if problems:
        names, problem = preview(ids[row] for row in problems), next(iter(problems.values()))
        raise InputError(f"For {names}, {problem}. Remove those items, or embed them again.")
    return vectors


def to_stored(embeddings: Floats, metric: Metric) -> tuple[Floats, dict[int, str]]:
    """Convert embeddings as `prepare_each` does, but to the type that an index stores."""
    if embeddings.size > _MIN_VALUES_FOR_TORCH:
        import_module("torch")
    stored: Floats = np.empty(embeddings.shape, dtype=STORED_TYPES[metric])
    filled, problems = 0, dict[int, str]()
    for start in range(0, len(stored), _ROW_BATCH_SIZE):
        vectors, faults = prepare_each(embeddings[start : start + _ROW_BATCH_SIZE], metric)
        _convert(vectors, stored[filled : filled + len(vectors)])
        filled += len(vectors)
        problems |= {start + row: fault for row, fault in faults.items()}
    return stored[:filled], problems


def _convert(values: Floats, into: Floats) -> None:
    """Copy values into an array of another type. For float16, torch is twenty times as fast, and rounds alike."""
    torch = sys.modules.get("torch")
    if torch and {values.dtype.str[1:], into.dtype.str[1:]} == {"f2", "f4"} and values.dtype.isnative:
        torch.from_numpy(into).copy_(torch.from_numpy(np.require(values, requirements=["C", "W"])))
    else:
        into[:] = values
