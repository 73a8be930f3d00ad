"""Densities of ordinary items, approximated from the base set alone."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ..arrays import Floats
from ..data.storage.atomic import replacing
from ..errors import InputError
from ..scores.base_copies import LARGEST_GROUP, closeness_ratio, largest_groups, own_group_sizes
from ..scores.density import density
from ..scores.distance import squared
from ..search.vectors import ROUNDING, prepare
from .base_set import BaseSet

_SAMPLE = 1000
_VALUES_WORTH_KEEPING = 10_000_000


def reference_densities(index: BaseSet, neighbors: int) -> Floats:
    """Sorted densities of a sample of base items, each with its own near-duplicates left out.

    For a large index they cost more than a few new items do, so they are kept in its folder if that can be written.
    """
    if not isinstance(index.path, Path) or len(index) * index.dimensions < _VALUES_WORTH_KEEPING:
        return _measure(index, neighbors)
    file = index.path / "references" / f"{index.fingerprint}-{neighbors}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(file, allow_pickle=False))
    densities = _measure(index, neighbors)
    with suppress(InputError, OSError), replacing(file) as scratch, scratch.open("wb") as opened:
        np.save(opened, densities)
    return densities


def _measure(index: BaseSet, neighbors: int) -> Floats:
    size = len(index)
    if size < 2:
        return np.empty(0)
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, _SAMPLE), replace=False))
    vectors = prepare(index.vectors_at(rows), index.metric, [])
    distances = index.search_prepared(vectors, min(size, neighbors + LARGEST_GROUP)).distances
    largest = np.minimum(largest_groups(index.class_sizes(rows), len(index)), size - neighbors)
    skipped = own_group_sizes(squared(distances, index.metric), closeness_ratio(index.dimensions), largest).clip(1)
    columns = np.minimum(skipped[:, None] + np.arange(neighbors), distances.shape[1] - 1)
    nearest = np.take_along_axis(distances, columns, axis=1)
    # Or, where the base set is only copies, rounding would decide whether one more copy is stranger than all of them.
    return np.sort(density(nearest.clip(ROUNDING[index.metric]), neighbors, index.metric))
