"""The forms that vectors take: as queries, and as they are stored."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..errors import InputError, some
from ..scores.density import Metric

# Half precision moves cosine distances by about 0.00005, but Euclidean ones by far more.
STORED_TYPES = {"cosine": np.float16, "euclidean": np.float32}
BLOCK = 16384
_LONGEST = 1e17


def check_metric(metric: str) -> Metric:
    if metric not in STORED_TYPES:
        raise InputError(f"The metric must be cosine or euclidean, not {metric!r}.")
    return "cosine" if metric == "cosine" else "euclidean"


def prepare(embeddings: Floats, metric: Metric, ids: Sequence[str]) -> Floats:
    """In float32, and of unit length for cosine. `ids` names the rows in messages."""
    lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings, dtype=np.float64))
    faults = {"hold NaN or infinite values": ~(lengths < _LONGEST)}
    if metric == "cosine":
        faults["are all zeros, which has no cosine distance"] = lengths < 1 / _LONGEST
    for fault, rows in faults.items():
        if rows.any():
            names = some(ids[row] for row in np.flatnonzero(rows).tolist())
            raise InputError(f"The embeddings of {names} {fault}. Remove those items, or embed them again.")
    vectors = np.array(embeddings, dtype=np.float32, order="C")
    if metric == "cosine":
        vectors /= lengths.astype(np.float32)[:, None]
    return vectors


def to_stored(embeddings: Floats, metric: Metric, ids: Sequence[str]) -> Floats:
    stored = np.empty(embeddings.shape, dtype=STORED_TYPES[metric])
    for start in range(0, len(stored), BLOCK):
        block = slice(start, start + BLOCK)
        stored[block] = prepare(embeddings[block], metric, ids[block])
    return stored
