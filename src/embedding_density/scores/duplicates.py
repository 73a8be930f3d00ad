"""Near-duplicates: video frames, augmented copies and re-saved files.

No fixed distance fits every embedder and data set, so each rule asks whether two items are far
closer than the distances around them explain. All distances here are squared Euclidean ones.
"""

from collections.abc import Iterator

import numpy as np

from ..arrays import Bools, Floats, Ints

LARGEST_GROUP = 256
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


def copies_of_base(distances: Floats, vectors: Floats) -> Bools:
    """Which items are base items, exactly or re-saved, given their distances to the nearest ones."""
    nearest = distances[:, 0]
    lengths = np.einsum("ij,ij->i", vectors, vectors)
    runner_up = distances[np.arange(len(distances)), (distances > nearest[:, None]).argmax(axis=1)]
    stands_apart = nearest < runner_up * closeness_ratio(vectors.shape[1]) / 3
    # Lossy re-saving leaves a cosine of about 0.97 or more.
    return stands_apart & (nearest < 0.08 * lengths)


def own_group_sizes(distances: Floats, dimensions: int, largest: Ints) -> Ints:
    """For base items searched in their own set: how many of the nearest are the item or its copies.

    A group ends at the last jump in distance. `largest` bounds each group, because a tight class
    also ends in a jump.
    """
    sizes = np.arange(1, distances.shape[1])
    jumps = distances[:, :-1] < closeness_ratio(dimensions) * distances[:, 1:]
    return np.where(jumps & (sizes <= largest[:, None]), sizes, 1).max(axis=1, initial=1)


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
