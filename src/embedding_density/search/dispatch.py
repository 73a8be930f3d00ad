"""The exact back end. The sizes of the job and of the memory choose among three ways to the same answers."""

import sys
from functools import cached_property

from .. import process
from ..arrays import Floats, Ints
from ..models.memory import spare_main_memory
from . import numpy_exact
from .backends import Search, Searchable
from .distances import as_distances
from .vectors import row_bytes

_SHARE_OF_SPARE_MEMORY = 0.6
# Times, in multiplications: of importing torch, and of the plain search for each base value and each distance.
_IMPORTING_TORCH, _PLAIN_A_VALUE, _PLAIN_A_DISTANCE = 7e10, 150, 400


def open_search(base: Searchable, search: str, refill: bool) -> Search:
    return _BySize(base)


class _BySize:
    def __init__(self, base: Searchable) -> None:
        self._base, self._budget = base, _IMPORTING_TORCH

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        base = self._base
        if self._can_spare_torch(len(queries)):
            return as_distances(numpy_exact.nearest(base.vectors, base.metric, queries, k), base.metric)
        return self._with_torch.search(queries, k)

    def _can_spare_torch(self, queries: int) -> bool:
        base = self._base
        if not process.is_brief or "torch" in sys.modules or base.device not in (None, "auto", "cpu"):
            return False
        cost = len(base) * (base.dimensions * _PLAIN_A_VALUE + queries * (base.dimensions + _PLAIN_A_DISTANCE))
        is_quicker = cost <= self._budget
        # By half, so that the short last part of a job still fits.
        self._budget -= cost / 2
        needed = len(base) * row_bytes(base.metric, base.dimensions)
        return is_quicker and needed <= _SHARE_OF_SPARE_MEMORY * spare_main_memory()

    @cached_property
    def _with_torch(self) -> Search:
        with process.loading():
            from ..models.device import pick_device, spare_memory
            from . import out_of_core
            from .exact import ExactSearch

        base = self._base
        # One more byte a value for the int8 codes.
        needed = len(base) * (row_bytes(base.metric, base.dimensions) + base.dimensions)
        devices = {pick_device(base.device), pick_device("cpu")}
        if needed > out_of_core.SLAB_BYTES and needed > _SHARE_OF_SPARE_MEMORY * min(map(spare_memory, devices)):
            return out_of_core.OutOfCoreSearch(base)
        return ExactSearch(base.vectors, base.metric, base.device)
