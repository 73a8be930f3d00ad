"""The groups of observed items: as the user named them, or else as their embeddings show them."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Self

import numpy as np
from pydantic import BaseModel

from ..arrays import Bools, Floats, Ints
from ..data.images.decode import digest_of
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


class Groupable(BaseModel):
    """All that decides some rows' groups. Rows of one key, a hash of the group's name or of the content, share one."""

    keys: Array
    is_named: Array
    vectors: Array
    # Squared. Every use of a gate searches at least this deep, so all of them find the same groups.
    base_distances: Array

    @classmethod
    def of(cls, index: BaseSet, features: Features) -> Self:
        keys, names = features.hashes, features.group_names
        if names is not None:
            # An item with a blank name is a group by itself.
            named = short_hashes(digest_of(f"group {name}".encode(errors="replace")) for name in names)
            keys = np.where(names.astype(bool), named, keys)
        return cls(
            keys=keys,
            is_named=np.full(len(features), names is not None),
            vectors=features.vectors,
            base_distances=squared(features.distances[:, :VOTE_NEIGHBORS], index.metric),
        )

    @classmethod
    def of_vectors(cls, index: BaseSet, vectors: Floats, search: str) -> Self:
        found = index.search_prepared(vectors, min(VOTE_NEIGHBORS, len(index)), search)
        return cls.of(index, Features(np.arange(len(vectors)), vectors, None, found.rows, found.distances, None))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.model_fields})

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(**{name: values[rows] for name, values in self})

    def usual_distance(self, index: BaseSet) -> float:
        return unsquared(usual_distance(self.vectors, self.base_distances), index.metric)

    def groups(self, index: BaseSet, usual_distance: float) -> Groups:
        """Group the rows. `usual_distance` is that of the calibration set."""
        keys, weights = self.keys.copy(), np.ones(len(self))
        if len(rows := np.flatnonzero(~self.is_named)):
            unnamed = self.take(rows) if len(rows) < len(self) else self
            usual = float(squared(np.array(usual_distance), index.metric))
            found = find_groups(unnamed.vectors, unnamed.keys, unnamed.base_distances, len(index), usual)
            keys[rows], weights[rows] = unnamed.keys[found.first_rows][found.codes], found.weights
        return Groups.from_keys(keys, weights)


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
