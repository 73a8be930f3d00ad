"""Near-duplicates: video frames, augmented copies and re-saved files.

No fixed distance fits every embedder and data set, so each rule asks whether two items are far
closer than the distances around them explain. All distances here are squared Euclidean ones.
"""

from collections.abc import Iterator

import numpy as np

from ..arrays import Bools, Floats, Ints

LARGEST_GROUP = 256
_LARGEST_SHARE = 0.04
_CHANCE = 1e-5
_INTRINSIC_DIMENSIONS = 20
_SKETCH_DIMENSIONS = 48
_BLOCK = 512


def closeness_ratio(dimensions: int, crowding: float = 1.0) -> float:
    """The share of the usual squared distance that two unrelated items all but never come within.

    It is about 0.3 for real embeddings, and shrinks in few dimensions, where close pairs are common.
    `crowding` is how many times more items are compared than set the usual distance.
    """
    free = max(1, min(dimensions - 1, _INTRINSIC_DIMENSIONS))
    return float((_CHANCE / max(crowding, 1.0)) ** (2 / free))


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


def group_leaders(vectors: Floats, radii: Floats, settled: int = 0) -> Ints:
    """For each item, the first item of its group of near-duplicates; itself if it is that first.

    An item joins the first earlier leader that lies within the radii of both, so groups cannot
    grow in chains. The first `settled` items are known to be leaders.
    """
    leaders = np.arange(len(vectors))
    for item, earlier in _close_earlier_items(vectors, radii, settled):
        earlier = earlier[leaders[earlier] == earlier]
        gaps = np.square(vectors[earlier] - vectors[item]).sum(axis=1)
        within = earlier[gaps <= np.minimum(radii[earlier], radii[item])]
        if len(within):
            leaders[item] = within[0]
    return leaders


def _close_earlier_items(vectors: Floats, radii: Floats, start: int) -> Iterator[tuple[int, Ints]]:
    """Each item that may have earlier items in its radius, with those. A cheap sketch picks them."""
    dimensions = vectors.shape[1]
    sketch, slack = vectors - vectors[:1], 1.01
    if dimensions > _SKETCH_DIMENSIONS:
        axes = np.random.default_rng(0).standard_normal((dimensions, _SKETCH_DIMENSIONS), dtype=np.float32)
        sketch, slack = sketch @ (axes / _SKETCH_DIMENSIONS**0.5), 1.7
    lengths = np.einsum("ij,ij->i", sketch, sketch)
    # One more column turns the product into (|a|^2 - |a - b|^2) / 2.
    left, right = np.column_stack([sketch, np.ones_like(lengths)]), np.column_stack([sketch, -lengths / 2])
    floors = ((lengths * (1 - 1e-5) - slack * radii) / 2).astype(sketch.dtype)
    for first in range(start, len(vectors), _BLOCK):
        last = min(first + _BLOCK, len(vectors))
        close = left[first:last] @ right[:last].T >= floors[first:last, None]
        close[:, first:] &= np.tri(last - first, k=-1, dtype=bool)
        for offset in np.flatnonzero(close.any(axis=1)):
            yield first + int(offset), np.flatnonzero(close[offset])
