"""Track data leakage in an evaluation: items from the base or calibration set, and groups of dependent items."""

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...index.base_set import BaseSet
from ...metrics.groups import Groups
from ..base_set_model import in_base_set
from ..features import Features
from ..groups import GROUPING_BATCH_SIZE, GroupingInput
from ..spec import GateSpec


class LeakageTracker:
    """Collects each readable item's overlaps and group, chunk by chunk, and holds few vectors at a time."""

    def __init__(self, spec: GateSpec, base_set: BaseSet) -> None:
        self._spec, self._base_set = spec, base_set
        self._in_base_set: list[Bools] = []
        self._hashes: list[Ints] = []
        self._waiting: list[GroupingInput] = []
        self._keys: list[Ints] = []
        self._weights: list[Floats] = []

    def add(self, features: Features) -> None:
        self._in_base_set.append(in_base_set(self._base_set, features))
        self._hashes.append(features.hashes)
        self._waiting.append(GroupingInput.from_features(self._base_set, features))
        if sum(map(len, self._waiting)) >= GROUPING_BATCH_SIZE:
            self._group_waiting()

    def in_base_set(self) -> Bools:
        return np.concatenate(self._in_base_set)

    def in_calibration_set(self) -> Bools:
        return np.isin(np.concatenate(self._hashes), self._spec.inputs.hashes)

    def groups(self) -> Groups:
        """Group all items so far. Groups of different blocks are merged only if their first rows have the same key."""
        self._group_waiting()
        return Groups.from_keys(np.concatenate(self._keys), np.concatenate(self._weights))

    def _group_waiting(self) -> None:
        """Group the waiting rows as one block, and let go of their vectors."""
        if self._waiting:
            rows, self._waiting = GroupingInput.concat(self._waiting), []
            groups = rows.groups(self._base_set, self._spec.reference.usual_distance)
            self._keys.append(rows.keys[groups.first_rows][groups.codes])
            self._weights.append(groups.weights)
