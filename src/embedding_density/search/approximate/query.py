"""The "approximate" back end: an IVF index picks candidates by 8-bit distances, and they are rescored exactly."""

from functools import partial
from pathlib import Path
from typing import Any

import lance
import numpy as np

from ...arrays import Bools, Floats, Ints
from ...data.storage.lance_io import lance_options, lance_uri, run_transfer, to_matrix
from ...data.storage.paths import PathOrS3
from ...models.memory import spare_main_memory
from ...scores.distance import Metric
from ..distances import Nearest, as_distances, from_differences, rounded
from ..vectors import STORED_TYPES, row_bytes
from .files import VECTORS, Settings, translate_errors

COLUMN, INDEX_NAME = "vector", "ivf"
# The same for any k up to 100, so that calibration and decisions find the same nearest. Stored gates depend on it.
_MIN_CANDIDATES = 128
_CANDIDATES_PER_BATCH = 1 << 15
_MAX_MEMORY_FRACTION = 0.4


class ApproximateSearch:
    """Searches the IVF index in `folder`. It keeps as much of that folder in memory as there is room for."""

    def __init__(self, folder: PathOrS3, metric: Metric, settings: Settings) -> None:
        self._folder, self._metric, self.settings = folder, metric, settings
        room = int(_MAX_MEMORY_FRACTION * spare_main_memory())
        with translate_errors(folder):
            options = {"index_cache_size_bytes": room, **lance_options(folder)}
            self._dataset = run_transfer(folder, partial(lance.dataset, lance_uri(folder / VECTORS), **options))
            if not self._dataset.has_index:  # Lance would then read every vector, and say nothing
                raise ValueError("its IVF index is gone")
            sizes = [fragment.metadata.physical_rows for fragment in self._dataset.get_fragments()]
        self._size, self._first_rows = sum(sizes), np.cumsum(sizes) - sizes
        self._dimensions = self._dataset.schema.field(COLUMN).type.list_size
        self._vectors: Floats | None = None
        fits = self._size * (self._dimensions + row_bytes(metric, self._dimensions)) < room
        self._searches_until_loading = 2 if fits and isinstance(folder, Path) else 0

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        self._searches_until_loading -= 1
        count = min(self._size, max(_MIN_CANDIDATES, k + k // 4))
        result = Nearest(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64))
        step = max(1, _CANDIDATES_PER_BATCH // count)
        with translate_errors(self._folder):
            # Load the whole index on the second search, when the cost is likely to pay off.
            if self._searches_until_loading == 0:
                self._load()
            for start in range(0, len(queries), step):
                part = slice(start, start + step)
                rough, rows = self.candidates(queries[part], count, self.settings.probes)
                squared = self.rescore(queries[part], rows, rough <= rough[:, k - 1 : k] + self.settings.margin)
                order = np.lexsort((rows, squared))[:, :k]
                for into, values in zip(result, (squared, rows), strict=True):
                    into[part] = np.take_along_axis(values, order, axis=1)
        return as_distances(result, self._metric)

    def candidates(self, queries: Floats, count: int, probes: int) -> tuple[Floats, Ints]:
        """Find `count` rows for each query, with their quantized Euclidean distances, nearest first.

        A query whose partitions hold too few rows looks into more.
        """
        nearest = {"column": COLUMN, "q": queries, "k": count, "nprobes": probes}
        found = self._read("to_table", ["_distance"], nearest=nearest, with_row_id=True)
        query, squared, addresses = (found[name].to_numpy() for name in ("query_index", "_distance", "_rowid"))
        fragments, offsets = np.divmod(addresses.astype(np.int64), 1 << 32)
        is_full = np.bincount(query, minlength=len(queries)) == count
        order = np.lexsort((squared, query))
        order = order[is_full[query[order]]].reshape(-1, count)
        rough, rows = np.empty((len(queries), count), np.float32), np.empty((len(queries), count), np.int64)
        rough[is_full], rows[is_full] = np.sqrt(squared[order]), (self._first_rows[fragments] + offsets)[order]
        if not is_full.all():
            if probes >= self.settings.partitions:
                raise ValueError("it lacks some of the vectors")
            rough[~is_full], rows[~is_full] = self.candidates(queries[~is_full], count, 2 * probes)
        return rough, rows

    def rescore(self, queries: Floats, rows: Ints, is_wanted: Bools) -> Floats:
        """Compute the true squared distances of the wanted candidates. The others get infinity."""
        distinct, places = np.unique(rows[is_wanted], return_inverse=True)
        stored = self._vectors_at(distinct) if self._vectors is None else self._vectors[distinct]
        squared = np.full(rows.shape, np.inf, np.float32)
        squared[is_wanted] = rounded(from_differences(stored, self._metric, queries, is_wanted.nonzero()[0], places))
        return squared

    def _load(self) -> None:
        """Read the IVF index and the vectors into memory. On a disk, rescoring takes most of a query's time."""
        self._dataset.prewarm_index(INDEX_NAME)
        vectors: Floats = np.empty((self._size, self._dimensions), STORED_TYPES[self._metric])
        for rows in np.array_split(np.arange(self._size), 1 + self._size // _CANDIDATES_PER_BATCH):
            vectors[rows] = self._vectors_at(rows)
        self._vectors = vectors

    def _vectors_at(self, rows: Ints) -> Floats:
        return to_matrix(self._read("take", rows, columns=[COLUMN])[COLUMN].combine_chunks())

    def _read(self, method: str, *arguments: Any, **options: Any) -> Any:
        return run_transfer(self._folder, partial(getattr(self._dataset, method), *arguments, **options))
