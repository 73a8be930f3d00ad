"""Detect near-duplicates of base items: the same file, a re-saved one, or one of many augmented ones.

No fixed distance fits every embedder and data set, so a copy is what lies far closer than the distances around it
explain. All distances here are squared Euclidean ones.
"""

import numpy as np

from ..arrays import Bools, Floats, Ints

# The most copies that one base item can have, as a number and as a fraction of the base set.
MAX_COPIES = 256
_MAX_COPY_FRACTION = 0.04
# How often two unrelated items may pass for copies.
_FALSE_MATCH_RATE = 1e-5
_INTRINSIC_DIMENSIONS = 20


def closeness_ratio(dimensions: int) -> float:
    """Compute the near-duplicate cutoff, as a fraction of the typical squared distance.

    It is about 0.3 for real embeddings, and shrinks in few dimensions, where close pairs are common.
    """
    degrees_of_freedom = max(1, min(dimensions - 1, _INTRINSIC_DIMENSIONS))
    return float(_FALSE_MATCH_RATE ** (2 / degrees_of_freedom))


def max_copy_counts(class_sizes: Ints, base_size: int) -> Ints:
    """Bound the number of copies that each base item can have, from its class's size (0 for no class).

    A larger cluster would be a tight class.
    """
    limit = max(1, min(MAX_COPIES, int(base_size * _MAX_COPY_FRACTION)))
    return np.where(class_sizes > 0, np.clip(class_sizes // 2, 1, limit), limit)


def copies_of_base(distances: Floats, vectors: Floats, largest: Ints) -> Bools:
    """Mark the items that are exact or re-saved copies of base items, given their neighbor distances.

    Such an item lies far nearer to one base item, or one group of at most `largest`, than to the rest.
    """
    stands_apart = count_copies(distances, closeness_ratio(vectors.shape[1]) / 3, largest) > 0
    # Lossy re-saving leaves a cosine of about 0.97 or more.
    return stands_apart & (distances[:, 0] < 0.08 * np.einsum("ij,ij->i", vectors, vectors))


def count_copies(distances: Floats, ratio: float, largest: Ints) -> Ints:
    """Count each item's copies among its nearest base items: the neighbors before the last jump in distance."""
    sizes = np.arange(1, distances.shape[1])
    jumps = distances[:, :-1] < ratio * distances[:, 1:]
    return np.asarray(np.where(jumps & (sizes <= largest[:, None]), sizes, 0).max(axis=1, initial=0))
