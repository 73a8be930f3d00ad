"""Assign items to groups of dependent items: by the user's group names, or else by clustering their embeddings."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Self

import numpy as np
from pydantic import BaseModel

from ..arrays import Bools, Floats, Ints
from ..data.images.decode import digest_of
from ..errors import pluralize
from ..index.base_set import BaseSet
from ..metrics.groups import Groups
from ..scores.distance import squared, unsquared
from ..scores.find_groups import find_groups, usual_distance
from ..scores.vote import VOTE_NEIGHBORS
from .features import Features, short_hashes
from .spec import Array

# Finding groups compares every pair, so a larger set is sampled.
MAX_GROUPED = 100_000
# Where every item must be read, groups are found among this many consecutive ones at a time.
GROUPING_BATCH_SIZE = 20_000


class GroupingInput(BaseModel):
    """What is needed to group some rows. A monitor's state stores it under these field names.

    Attributes:
        keys: A hash of the group's name, or else of the item's content. Rows with equal keys are in one group.
        is_named: Whether the user named the groups. Only the other rows are clustered.
        vectors: The embeddings.
        base_distances: The squared distances to the nearest base items.
    """

    keys: Array
    is_named: Array
    vectors: Array
    base_distances: Array

    @classmethod
    def from_features(cls, base_set: BaseSet, features: Features) -> Self:
        """Collect the input from extracted features."""
        keys, names = features.hashes, features.group_names
        if names is not None:
            # An item with a blank name is a group by itself.
            named = short_hashes(digest_of(f"group {name}".encode(errors="replace")) for name in names)
            keys = np.where(names.astype(bool), named, keys)
        # Every use of a gate searches at least VOTE_NEIGHBORS deep, so all of them find the same groups.
        return cls(
            keys=keys,
            is_named=np.full(len(features), names is not None),
            vectors=features.vectors,
            base_distances=squared(features.distances[:, :VOTE_NEIGHBORS], base_set.metric),
        )

    @classmethod
    def from_vectors(cls, base_set: BaseSet, vectors: Floats, search: str) -> Self:
        """Collect the input from prepared embeddings alone, by searching the base set."""
        found = base_set.search_prepared(vectors, min(VOTE_NEIGHBORS, len(base_set)), search)
        return cls.from_features(
            base_set, Features(np.arange(len(vectors)), vectors, None, found.rows, found.distances, None)
        )

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.model_fields})

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(**{name: values[rows] for name, values in self})

    def usual_distance(self, base_set: BaseSet) -> float:
        """Measure how far apart unrelated items usually are, in the base set's metric."""
        return unsquared(usual_distance(self.vectors, self.base_distances), base_set.metric)

    def groups(self, base_set: BaseSet, usual_distance: float) -> Groups:
        """Group the rows. `usual_distance` is that of the calibration set."""
        keys, weights = self.keys.copy(), np.ones(len(self))
        if len(rows := np.flatnonzero(~self.is_named)):
            unnamed = self.take(rows) if len(rows) < len(self) else self
            usual = float(squared(np.array(usual_distance), base_set.metric))
            found = find_groups(unnamed.vectors, unnamed.keys, unnamed.base_distances, len(base_set), usual)
            keys[rows], weights[rows] = unnamed.keys[found.first_rows][found.codes], found.weights
        return Groups.from_keys(keys, weights)


def describe_size(groups: Groups) -> str:
    """Count rows for a message, as "40 items" or "40 items in 8 groups"."""
    rows = len(groups.codes)
    return pluralize(rows, "item") + (f" in {pluralize(groups.count, 'group')}" if groups.count < rows else "")


def in_blocks[Part: Sized](parts: Iterable[Part]) -> Iterator[list[Part]]:
    """Gather consecutive parts until they have enough rows to be grouped together."""
    block: list[Part] = []
    for part in parts:
        block.append(part)
        if sum(map(len, block)) >= GROUPING_BATCH_SIZE:
            yield block
            block = []
    if block:
        yield block
