"""Densities of ordinary items, approximated from the base set alone."""

from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..scores.density import density, squared
from ..scores.duplicates import LARGEST_GROUP, own_group_sizes
from ..search.vectors import prepare

if TYPE_CHECKING:
    from .index import Index

_SAMPLE = 1000
_LARGEST_SHARE = 0.04


def reference_densities(index: "Index", neighbors: int) -> Floats:
    """Sorted densities of a sample of base items, each with its own near-duplicates left out."""
    size = len(index)
    if size < 2:
        return np.empty(0)
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, _SAMPLE), replace=False))
    vectors = prepare(index.vectors[rows], index.metric, [])
    distances = index.search_prepared(vectors, min(size, neighbors + LARGEST_GROUP)).distances
    largest = np.full(len(rows), min(LARGEST_GROUP, max(1, size - neighbors), int(size * _LARGEST_SHARE)))
    # What makes up most of its class is that class, not a group of copies.
    numbers = index.class_numbers
    class_sizes = np.bincount(numbers + 1)[numbers[rows] + 1]
    largest = np.where(numbers[rows] >= 0, np.minimum(largest, class_sizes // 2), largest)
    skipped = own_group_sizes(squared(distances, index.metric), index.dimensions, largest)
    columns = np.minimum(skipped[:, None] + np.arange(neighbors), distances.shape[1] - 1)
    return np.sort(density(np.take_along_axis(distances, columns, axis=1), neighbors, index.metric))
