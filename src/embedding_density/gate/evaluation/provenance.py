"""Where evaluated items come from: their groups, and whether the gate has met them before."""

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...index.base_set import BaseSet
from ...metrics.groups import Groups
from ..base_set_model import in_base_set
from ..features import Features
from ..groups import GROUPING_BATCH_SIZE, Groupable
from ..spec import GateSpec


class Provenance:
    """Collects it chunk by chunk, with one entry for each readable item, and holds few vectors at a time."""

    def __init__(self, spec: GateSpec, index: BaseSet) -> None:
        self._spec, self._index = spec, index
        self._in_base_set: list[Bools] = []
        self._hashes: list[Ints] = []
        self._waiting: list[Groupable] = []
        self._keys: list[Ints] = []
        self._weights: list[Floats] = []

    def add(self, features: Features) -> None:
        self._in_base_set.append(in_base_set(self._index, features))
        self._hashes.append(features.hashes)
        self._waiting.append(Groupable.of(self._index, features))
        if sum(map(len, self._waiting)) >= GROUPING_BATCH_SIZE:
            self._group_waiting()

    def in_base_set(self) -> Bools:
        return np.concatenate(self._in_base_set)

    def in_calibration_set(self) -> Bools:
        return np.isin(np.concatenate(self._hashes), self._spec.inputs.hashes)

    def groups(self) -> Groups:
        self._group_waiting()
        return Groups.from_keys(np.concatenate(self._keys), np.concatenate(self._weights))

    def _group_waiting(self) -> None:
        if self._waiting:
            rows, self._waiting = Groupable.joined(self._waiting), []
            groups = rows.groups(self._index, self._spec.reference.usual_distance)
            self._keys.append(rows.keys[groups.first_rows][groups.codes])
            self._weights.append(groups.weights)
