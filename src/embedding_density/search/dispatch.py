"""The "exact" back end: it chooses NumPy, torch in memory, or out-of-core search, which all give the same answers."""

import sys

from .. import process
from ..arrays import Floats, Ints
from ..models.memory import spare_main_memory
from . import numpy_exact
from .backends import Search, Searchable
from .distances import as_distances
from .vectors import row_bytes

_MAX_MEMORY_FRACTION = 0.6
# Times, counted in multiplications: of importing torch, and of the NumPy search for each base value and each distance.
_TORCH_IMPORT_COST, _COST_PER_VALUE, _COST_PER_DISTANCE = 7e10, 150, 400


def open_search(base: Searchable, search: str, refill: bool) -> Search:
    return _Dispatcher(base)


class _Dispatcher:
    """Sends each search to the cheapest implementation, by the size of the job and the free memory."""

    def __init__(self, base: Searchable) -> None:
        self._base, self._budget = base, _TORCH_IMPORT_COST

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        base = self._base
        if self._should_use_numpy(len(queries)):
            return as_distances(numpy_exact.nearest(base.vectors, base.metric, queries, k), base.metric)
        return self._torch_search.search(queries, k)

    def _should_use_numpy(self, queries: int) -> bool:
        """Tell whether NumPy would finish before torch is even imported, and charge the search to that budget.

        This holds only in a short-lived process that has not imported torch, and when no GPU is asked for.
        """
        base = self._base
        if not process.is_brief or "torch" in sys.modules or base.device not in (None, "auto", "cpu"):
            return False
        cost = len(base) * (base.dimensions * _COST_PER_VALUE + queries * (base.dimensions + _COST_PER_DISTANCE))
        is_quicker = cost <= self._budget
        # Only half is charged, so that the short last part of a job still fits.
        self._budget -= cost / 2
        needed = len(base) * row_bytes(base.metric, base.dimensions)
        return is_quicker and needed <= _MAX_MEMORY_FRACTION * spare_main_memory()

    @process.loaded_once
    def _torch_search(self) -> Search:
        """The search with torch: in memory if the vectors fit, or else out of core."""
        with process.loading():
            from ..models.device import pick_device, spare_memory
            from . import out_of_core
            from .exact import ExactSearch

        base = self._base
        # One more byte a value for the int8 codes.
        needed = len(base) * (row_bytes(base.metric, base.dimensions) + base.dimensions)
        devices = {pick_device(base.device), pick_device("cpu")}
        if needed > out_of_core.SLAB_BYTES and needed > _MAX_MEMORY_FRACTION * min(map(spare_memory, devices)):
            return out_of_core.OutOfCoreSearch(base)
        return ExactSearch(base.vectors, base.metric, base.device)
