"""Find groups of dependent items, such as video frames or one patient's images, by clustering embeddings.

Items are clustered by average linkage. A cluster is a group if its members are so much nearer to each other than to the
next items around them that chance cannot explain it. A cluster that could be a class is not a group: one that base
items lie among, or a large one with few like it, unless its members are nearly identical.

All distances here are squared Euclidean ones.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..metrics.groups import Groups

# A group of up to this many items is ordinary in any set: a burst of frames.
BURST_SIZE = 10
# A larger cluster is a group only if this many of its size would fit into the grouped items.
_MIN_LARGE_GROUPS = 6
# Items nearer than this fraction of the usual distance are all but identical.
_IDENTICAL_RATIO = 0.1
# A cluster is compared with its members' distance to the third item outside it, since the first may be a stray member.
_OUTSIDER_RANK = 3
# A group's members lie nearer to each other than this fraction of that distance.
_MAX_RATIO = 0.9
_FALSE_DISCOVERY_RATE = 0.02
# Linkage is quadratic, so a larger set is cut into blocks of neighboring items.
_BLOCK_SIZE = 3000
_SKETCH_DIMENSIONS = 96


def usual_distance(vectors: Floats, base_distances: Floats) -> float:
    """Measure how far apart unrelated items usually are: from the nearest base item or, if less, from each other."""
    return min(float(np.median(base_distances[:, 0])), 2 * float(vectors.var(axis=0).sum()))


def find_groups(vectors: Floats, keys: Ints, base_distances: Floats, base_size: int, usual: float) -> Groups:
    """Group the rows of one set.

    Args:
        vectors: One embedding for each row.
        keys: Equal for exact copies.
        base_distances: From each row to its nearest base items, nearest first.
        base_size: The number of base items.
        usual: The `usual_distance` of the calibration set.
    """
    _, first_rows, distinct_of_row, copies = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    vectors, base_distances = vectors[first_rows].astype(np.float32, copy=False), base_distances[first_rows]
    # If the set were spread like the base set, its outsider would lie where this base neighbor does.
    rank = int(np.clip(_OUTSIDER_RANK * base_size / len(vectors), _OUTSIDER_RANK, None))
    base_spacing = base_distances[:, :rank][:, -1]
    labels: Ints = np.arange(len(vectors))
    blocks = -(-len(vectors) // _BLOCK_SIZE)
    for block in np.array_split(_neighbor_order(vectors) if blocks > 1 else labels.copy(), blocks):
        labels[block] = block[_group_block(vectors[block], base_spacing[block], base_distances[block], usual)]
    if blocks > 1:
        labels = _merge_identical(vectors, labels, usual)
    # Copies of a popular item are separate draws, and those of a duplicated file are not. So they count as dependent
    # up to the number that most items have.
    dependent = np.minimum(copies, max(BURST_SIZE, np.quantile(copies, 0.9)))
    return Groups.from_keys(labels[distinct_of_row], (dependent / copies)[distinct_of_row])


class _Dendrogram(NamedTuple):
    """The clusters of an average linkage, smaller ones first. Each is the slice `items[start : start + size]`."""

    items: Ints
    starts: Ints
    sizes: Ints
    heights: Floats

    @classmethod
    def from_distances(cls, distances: Floats) -> _Dendrogram:
        """Cluster by a square matrix of distances, and order the items so that each cluster is contiguous."""
        from scipy.cluster.hierarchy import linkage
        from scipy.spatial.distance import squareform

        size, merges = len(distances), linkage(squareform(distances, checks=False), "average")
        sizes = np.append(np.ones(size, int), merges[:, 3].astype(int))
        starts = np.zeros_like(sizes)
        for parent, (left, right) in reversed(list(enumerate(merges[:, :2].astype(int).tolist(), size))):
            starts[left], starts[right] = starts[parent], starts[parent] + sizes[left]
        return cls(np.argsort(starts[:size]), starts[size:], sizes[size:], merges[:, 2])

    def members(self, cluster: int) -> Ints:
        return self.items[self.starts[cluster] :][: self.sizes[cluster]]

    def labels(self, chosen: Bools) -> Ints:
        """Label each item by one member of the largest chosen cluster that holds it."""
        labels = np.arange(len(self.items))
        for members in map(self.members, np.flatnonzero(chosen).tolist()):
            labels[members] = members[0]
        return labels


def _group_block(vectors: Floats, base_spacing: Floats, base_distances: Floats, usual: float) -> Ints:
    """Find the groups within one block. Each item's label is the position of one member of its group."""
    labels, distances = np.arange(len(vectors)), _pairwise_distances(vectors)
    np.fill_diagonal(distances, np.inf)
    rows = np.flatnonzero(distances.min(axis=1) <= _MAX_RATIO * base_spacing)
    if len(rows) < 2:
        return labels
    tree = _Dendrogram.from_distances(distances[rows][:, rows])
    distances.sort(axis=1)
    dimension = _intrinsic_dimension(distances[:, :-1] if len(vectors) > 4 * BURST_SIZE else base_distances)
    distances[:, -1] = usual  # for a cluster that leaves no outsider
    outsiders = np.minimum(tree.sizes + _OUTSIDER_RANK - 2, len(vectors) - 1)
    clusters = (rows[tree.members(cluster)] for cluster in range(len(outsiders)))
    spacing = [
        min(distances[members, outsider].mean(), base_spacing[members].mean())
        for members, outsider in zip(clusters, outsiders, strict=True)
    ]
    ratios = tree.heights / np.maximum(spacing, 1e-30)
    chosen = (ratios < _MAX_RATIO) & _is_significant(np.minimum(ratios, 1), tree.sizes, dimension, len(vectors))
    may_be_class = (tree.sizes > BURST_SIZE) & (tree.heights > _IDENTICAL_RATIO * usual)
    while True:
        found = tree.labels(chosen)
        grouped = (np.bincount(found)[found] > 1).sum()
        too_large = chosen & may_be_class & (_MIN_LARGE_GROUPS * tree.sizes > grouped)
        if not too_large.any():
            labels[rows] = rows[found]
            return labels
        chosen &= ~too_large


def _pairwise_distances(vectors: Floats) -> Floats:
    """Compute all pairwise squared distances. Centering first keeps the rounding error small."""
    centered = vectors - vectors.mean(axis=0)
    lengths = np.einsum("ij,ij->i", centered, centered)
    distances = centered @ (-2 * centered.T)
    distances += lengths
    distances += lengths[:, None]
    return np.asarray(np.maximum(distances, 0, out=distances))


def _intrinsic_dimension(neighbor_distances: Floats) -> float:
    """Estimate the intrinsic dimension from how the neighbor distance grows as the rank doubles.

    The edge of a group adds to the growth at some ranks, so the slowest growth is used.
    """
    logs = np.log(np.maximum(neighbor_distances[:, :40], 1e-30))
    growths = [
        np.median(logs[:, 2 * rank - 1] - logs[:, rank - 1]) for rank in (5, 10, 20) if 2 * rank <= logs.shape[1]
    ]
    return float(2 * np.log(2) / max(min(growths, default=1.0), 1e-3))


def _is_significant(ratios: Floats, sizes: Ints, dimension: float, items: int) -> Bools:
    """Test the clusters by Benjamini and Hochberg's procedure, which is laxer where groups are common.

    An unrelated item falls within `ratio` of the spacing with chance ratio^(dimension / 2). Only five members count,
    or any large cluster would pass.
    """
    counted = np.minimum(sizes, 5)
    p_values = ratios ** (dimension / 2 * (counted - 1))
    order = np.argsort(p_values)
    passing = p_values[order] <= _FALSE_DISCOVERY_RATE * np.minimum(np.cumsum(counted[order]) / items, 1)
    return np.asarray(p_values <= p_values[order][passing].max(initial=-1))


def _neighbor_order(vectors: Floats) -> Ints:
    """Sort items so that nearest neighbors are adjacent, then clusters of those, and so on."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size, dimensions = vectors.shape
    if size < 3:
        return np.arange(size)
    vectors = vectors - vectors.mean(axis=0)
    if dimensions > _SKETCH_DIMENSIONS:
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_SKETCH_DIMENSIONS:]
    # One more column turns the product into (|a|^2 - |a - b|^2) / 2.
    queries = np.column_stack([vectors, np.ones(size, np.float32)])
    targets = np.column_stack([vectors, -np.einsum("ij,ij->i", vectors, vectors) / 2])
    nearest = np.empty(size, int)
    for rows in np.array_split(np.arange(size), size // 256 + 1):
        closeness = queries[rows] @ targets.T
        closeness[np.arange(len(rows)), rows] = -np.inf
        nearest[rows] = closeness.argmax(axis=1)
    _, clusters = connected_components(coo_array((np.ones(size), (np.arange(size), nearest)), (size, size)))
    sizes = np.bincount(clusters)
    centers = coo_array((1 / sizes[clusters], (clusters, np.arange(size))), dtype=np.float32) @ vectors
    return np.argsort(np.argsort(_neighbor_order(centers))[clusters], kind="stable")


def _merge_identical(vectors: Floats, labels: Ints, usual: float) -> Ints:
    """Merge the pieces of a group of nearly identical items that is too large for one block."""
    large = np.flatnonzero(np.bincount(labels) > _BLOCK_SIZE // 10)
    merged = np.arange(len(labels))
    if len(large):
        merged[large] = large[(_pairwise_distances(vectors[large]) <= _IDENTICAL_RATIO * usual).argmax(axis=1)]
    return merged[labels]
