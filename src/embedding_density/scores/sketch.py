"""Sketches: short hashes of embeddings that preserve their angles, by which a saved table's items can be clustered.

Each bit is the sign of a random projection (SimHash; Charikar, 2002).
"""

import functools
from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Ints

# Tables of different runs are compared, so neither the number of bits nor the seed may change.
_BITS, _SEED = 512, 0
# Linkage is quadratic. Of more items it takes a random sample, and those that are least like any in the sample.
_SAMPLE_SIZE, _MAX_OUTLIERS = 2000, 1000
_BATCH_SIZE = 8192


@functools.cache
def _directions(dimensions: int) -> Floats:
    # The legacy generator, since NumPy promises never to change its numbers.
    return np.random.RandomState(_SEED).standard_normal((dimensions, _BITS)).astype(np.float32)


def make_sketches(centered: Floats) -> list[str]:
    """Hash each centered embedding to hexadecimal text. A leading letter keeps it text in spreadsheets."""
    return [f"s{bits.tobytes().hex()}" for bits in np.packbits(centered @ _directions(centered.shape[1]) > 0, axis=1)]


def diverse_order(sketches: Sequence[str]) -> Ints:
    """Order items so that each cluster gives one before any gives a second, at every number of clusters."""
    bits = np.frombuffer(bytes.fromhex("".join(sketch[1:] for sketch in sketches)), np.uint8).reshape(-1, _BITS // 8)
    order = np.random.default_rng(0).permutation(len(bits))
    if len(order) < 3:
        return order
    sample, others = order[:_SAMPLE_SIZE], order[_SAMPLE_SIZE:]
    if len(others):
        signs, batches = _signs(bits[sample]).T, np.array_split(others, 1 + len(others) // _BATCH_SIZE)
        likeness = np.concatenate([(_signs(bits[batch]) @ signs).max(axis=1) for batch in batches])
        sample, others = np.split(np.append(sample, others[np.argsort(likeness)]), [_SAMPLE_SIZE + _MAX_OUTLIERS])
    return np.append(sample[_top_down(_signs(bits[sample]))], others)


def _signs(bits: Ints) -> Floats:
    return np.unpackbits(np.asarray(bits, np.uint8), axis=1).astype(np.float32) * 2 - 1


def _top_down(signs: Floats) -> list[int]:
    """Order points by their average-linkage tree: from the root, each split adds a central one of its smaller side."""
    from scipy.cluster.hierarchy import linkage  # slow to import, and not needed to decide

    differing_bits = (_BITS - signs @ signs.T) / 2
    merges = linkage(differing_bits[np.triu_indices(len(signs), 1)], "average")
    centers, sizes, added = list(range(len(signs))), [1] * len(signs), []
    for children in merges[:, :2].astype(int).tolist():
        smaller, larger = sorted(children, key=sizes.__getitem__)
        added.append(centers[smaller])
        centers.append(centers[larger])
        sizes.append(sizes[smaller] + sizes[larger])
    return [centers[-1], *reversed(added)]
