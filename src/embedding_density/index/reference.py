"""Densities of ordinary items, approximated from the base set alone."""

from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats
from ..scores.density import density, squared
from ..scores.duplicates import LARGEST_GROUP, closeness_ratio, largest_groups, own_group_sizes
from ..search.vectors import prepare

if TYPE_CHECKING:
    from .index import Index

_SAMPLE = 1000


def reference_densities(index: "Index", neighbors: int) -> Floats:
    """Sorted densities of a sample of base items, each with its own near-duplicates left out."""
    size = len(index)
    if size < 2:
        return np.empty(0)
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, _SAMPLE), replace=False))
    vectors = prepare(index.vectors_at(rows), index.metric, [])
    distances = index.search_prepared(vectors, min(size, neighbors + LARGEST_GROUP)).distances
    largest = np.minimum(largest_groups(index.class_sizes(rows), len(index)), size - neighbors)
    skipped = own_group_sizes(squared(distances, index.metric), closeness_ratio(index.dimensions), largest).clip(1)
    columns = np.minimum(skipped[:, None] + np.arange(neighbors), distances.shape[1] - 1)
    return np.sort(density(np.take_along_axis(distances, columns, axis=1), neighbors, index.metric))
