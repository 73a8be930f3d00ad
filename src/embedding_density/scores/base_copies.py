"""Copies of base items: the same file, a re-saved one, or one of many augmented ones.

No fixed distance fits every embedder and data set, so a copy is what lies far closer than the distances around it
explain. All distances here are squared Euclidean ones.
"""

import numpy as np

from ..arrays import Bools, Floats, Ints

LARGEST_GROUP = 256
_LARGEST_SHARE = 0.04
_CHANCE = 1e-5
_INTRINSIC_DIMENSIONS = 20


def closeness_ratio(dimensions: int) -> float:
    """The share of the usual squared distance that two unrelated items all but never come within.

    It is about 0.3 for real embeddings, and shrinks in few dimensions, where close pairs are common.
    """
    free = max(1, min(dimensions - 1, _INTRINSIC_DIMENSIONS))
    return float(_CHANCE ** (2 / free))


def largest_groups(class_sizes: Ints, base_size: int) -> Ints:
    """How many copies a base item can have, by its class's size (0 for none). More would be a tight class."""
    most = max(1, min(LARGEST_GROUP, int(base_size * _LARGEST_SHARE)))
    return np.where(class_sizes > 0, np.clip(class_sizes // 2, 1, most), most)


def copies_of_base(distances: Floats, vectors: Floats, largest: Ints) -> Bools:
    """Which items are base items, exactly or re-saved, given their distances to the nearest ones.

    Such an item lies far nearer to one base item, or one group of at most `largest`, than to the rest.
    """
    stands_apart = own_group_sizes(distances, closeness_ratio(vectors.shape[1]) / 3, largest) > 0
    # Lossy re-saving leaves a cosine of about 0.97 or more.
    return stands_apart & (distances[:, 0] < 0.08 * np.einsum("ij,ij->i", vectors, vectors))


def own_group_sizes(distances: Floats, ratio: float, largest: Ints) -> Ints:
    """How many of each item's nearest base items are it or its copies: those before the last jump in distance."""
    sizes = np.arange(1, distances.shape[1])
    jumps = distances[:, :-1] < ratio * distances[:, 1:]
    return np.asarray(np.where(jumps & (sizes <= largest[:, None]), sizes, 0).max(axis=1, initial=0))
