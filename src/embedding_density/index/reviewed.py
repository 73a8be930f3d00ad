"""Choosing the rows of a labels file that may join an index, so that its random sample can still certify a gate."""

import numpy as np

from ..arrays import Bools, Ints, Objects
from ..data.items import Items
from ..data.labels import NO_CLASS
from ..errors import InputError, pluralize, warn
from ..scores.distance import squared
from ..scores.find_groups import find_groups, usual_distance
from ..scores.vote import VOTE_NEIGHBORS
from .base_set import BaseSet
from .embed import embed_in_chunks
from .sources import digests_of_other_sources


def rows_to_index(items: Items, is_random: Bools, base_set: BaseSet | None) -> list[int]:
    """Choose the labeled rows that are new and independent of the sample, and warn of the others.

    `base_set` is the index so far, if there is one.
    """
    digests = np.array(list(map(items.digest_at, range(len(items)))), object)
    held = digests_of_other_sources(base_set, items) if base_set else set()
    has_class = np.array([label not in (None, NO_CLASS) for label in items.labels or [None] * len(items)])
    kept, counts = np.ones(len(items), bool), []

    def leave_out(rows: Bools, why: str) -> None:
        if count := int((rows & kept).sum()):
            counts.append(f"{pluralize(count, 'row')} {why}")
        kept[rows] = False

    leave_out(is_random, "of the random sample, which is kept for calibration")
    leave_out(~has_class, "with no class")
    leave_out(np.array([digest in held for digest in digests]), "that it has from another source")
    if kept.any() and is_random.any():
        groups = _groups(items, digests, base_set)
        leave_out(np.isin(groups, groups[is_random]), "in a group with one of the sample, which would flatter it")
    if not kept.any() and not base_set:
        raise InputError(f"{items.name} has nothing for an index, only {'; '.join(counts)}. Review more items.")
    if counts:
        warn(f"Of {items.name}, the index leaves out {'; '.join(counts)}.")
    return list(np.flatnonzero(kept).tolist())


def _groups(items: Items, digests: Objects, base_set: BaseSet | None) -> Ints:
    """Number each row's group of dependent items: by its name, or else as calibration would find it."""
    keys = [(items.groups and items.groups[row]) or digest.hex() or str(row) for row, digest in enumerate(digests)]
    codes = np.unique(keys, return_inverse=True)[1]
    if items.groups or not base_set:
        return codes
    if not (chunks := [chunk for chunk in embed_in_chunks(items, [base_set.view(None)]) if len(chunk.positions)]):
        return codes
    rows = np.concatenate([chunk.positions for chunk in chunks])
    vectors = np.concatenate([chunk.vectors[0] for chunk in chunks])
    neighbors = base_set.search_prepared(vectors, min(VOTE_NEIGHBORS, len(base_set)))
    distances = squared(neighbors.distances, base_set.metric)
    found = find_groups(vectors, codes[rows], distances, len(base_set), usual_distance(vectors, distances))
    codes[rows] = len(codes) + found.codes
    return codes
