"""Leave-one-out densities of base items: the reference that `Index.score` takes its p-values from."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ..arrays import Floats
from ..data.storage.atomic import atomic_write
from ..errors import InputError
from ..scores.base_copies import MAX_COPIES, closeness_ratio, count_copies, max_copy_counts
from ..scores.density import density
from ..scores.distance import squared
from ..search.vectors import ROUNDING, prepare
from .base_set import BaseSet

_SAMPLE_SIZE = 1000
_MIN_VALUES_TO_CACHE = 10_000_000


def reference_densities(base_set: BaseSet, neighbors: int) -> Floats:
    """Get the sorted densities of a sample of base items, each measured without itself and its near-duplicates.

    For a large index they cost more than a few new items do, so they are cached in its folder if that can be written.
    """
    if not isinstance(base_set.path, Path) or len(base_set) * base_set.dimensions < _MIN_VALUES_TO_CACHE:
        return _measure(base_set, neighbors)
    file = base_set.path / "references" / f"{base_set.fingerprint}-{neighbors}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(file, allow_pickle=False))
    densities = _measure(base_set, neighbors)
    with suppress(InputError, OSError), atomic_write(file) as scratch, scratch.open("wb") as opened:
        np.save(opened, densities)
    return densities


def _measure(base_set: BaseSet, neighbors: int) -> Floats:
    """Compute the sorted densities of a fixed sample of base items, skipping each item and its near-duplicates."""
    size = len(base_set)
    if size < 2:
        return np.empty(0)
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, _SAMPLE_SIZE), replace=False))
    vectors = prepare(base_set.vectors_at(rows), base_set.metric, [])
    distances = base_set.search_prepared(vectors, min(size, neighbors + MAX_COPIES)).distances
    largest = np.minimum(max_copy_counts(base_set.class_sizes(rows), len(base_set)), size - neighbors)
    ratio = closeness_ratio(base_set.dimensions)
    skipped = count_copies(squared(distances, base_set.metric), ratio, largest).clip(1)
    columns = np.minimum(skipped[:, None] + np.arange(neighbors), distances.shape[1] - 1)
    nearest = np.take_along_axis(distances, columns, axis=1)
    # Clipped, or in a base set of only copies, rounding would decide whether one more copy is unusual.
    return np.sort(density(nearest.clip(ROUNDING[base_set.metric]), neighbors, base_set.metric))
