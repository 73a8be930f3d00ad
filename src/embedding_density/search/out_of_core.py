"""Out-of-core exact search, for an index that does not fit in memory: it is read one slab of rows at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ..arrays import Floats, Ints
from .backends import Searchable
from .distances import as_distances
from .exact import ExactSearch
from .vectors import row_bytes

SLAB_BYTES = 32 << 20


class OutOfCoreSearch:
    """Searches each slab in turn, carrying over the nearest so far. The answers are those of `ExactSearch`."""

    def __init__(self, base: Searchable) -> None:
        self._base = base
        rows = max(1, SLAB_BYTES // row_bytes(base.metric, base.dimensions))
        self._slab = rows // 4096 * 4096 or rows  # whole blocks of products

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        base, slabs = self._base, self._slabs(max(self._slab, k))
        best = ExactSearch(next(slabs)[1], base.metric, base.device).nearest(queries, k)
        for start, slab in slabs:
            best = ExactSearch(slab, base.metric, base.device).nearest(queries, k, best, start)
        return as_distances(best, base.metric)

    def _slabs(self, size: int) -> Iterator[tuple[int, Floats]]:
        """Yield each slab's first row and its vectors. A thread reads the next while one is searched."""
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._base.vectors_at, slice(0, size))
            for start in range(0, len(self._base), size):
                slab = coming.result()
                if start + size < len(self._base):
                    coming = reader.submit(self._base.vectors_at, slice(start + size, start + 2 * size))
                yield start, slab
