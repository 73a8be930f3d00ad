"""Exact k-nearest-neighbor search with torch, in blocks, on any device.

Matrix products at the fastest precision pick candidates: every row whose score lies within the
rounding bound of the k-th best. Only their distances are then computed, in float64, so an answer
depends neither on the precision, nor on the other queries in the batch.
"""

import math
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ..arrays import Floats, Ints
from ..models.device import device_lock, pick_device
from ..models.thread_pool import on_every_core
from ..scores.distance import Metric
from . import rescoring
from .candidates import Candidates
from .distances import Nearest, as_distances
from .matmul import GROUP, Base, Products

_MIN_QUERIES_PER_THREAD = 128


class ExactSearch:
    """Exact search over vectors that are all held on one device."""

    def __init__(self, stored: Floats, metric: Metric, device: str | None = None) -> None:
        self._stored, self._metric, self._device = stored, metric, pick_device(device)
        with device_lock(self._device):
            self._base = Base(torch.from_numpy(stored).to(self._device), metric == "cosine")

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        return as_distances(self.nearest(queries, k), self._metric)

    def nearest(self, queries: Floats, k: int, earlier: Nearest | None = None, first_row: int = 0) -> Nearest:
        """Find each query's `k` nearest rows, at the fastest precision that leaves few enough candidates.

        For out-of-core search, these rows are numbered from `first_row`, and compete with the k nearest `earlier` ones.
        """
        result = Nearest(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64))
        precisions = self._base.precisions(len(queries), k if earlier is None else 1)
        threads, size = self._plan_threads(len(queries), k)

        def answer(start: int) -> None:
            part = slice(start, start + size)
            known = earlier and earlier.squared_distances[part]
            while True:
                dtype = precisions[0]
                with device_lock(self._device):
                    found = self._scan(queries[part], k, known, dtype, may_give_up=dtype != precisions[-1])
                if found:
                    break
                with suppress(ValueError):  # another thread may have given up on it too
                    precisions.remove(dtype)
            result.squared_distances[part], rows = found
            result.rows[part] = rows + first_row
            if earlier:
                result.rows[part][rows < 0] = earlier.rows[part][np.nonzero(rows < 0)[0], rows[rows < 0]]

        list((on_every_core if threads > 1 else map)(answer, range(0, len(queries), size)))
        return result

    def _plan_threads(self, queries: int, k: int) -> tuple[int, int]:
        """Choose how many worker threads search side by side, and how many queries each takes at a time."""
        if self._device.type != "cpu":
            return 1, 1024
        # Picking candidates uses only one core, so each core gets queries of its own if there are enough.
        cores = torch.get_num_threads()
        threads = cores if queries >= cores * _MIN_QUERIES_PER_THREAD else 1
        turns = math.ceil(queries / (threads * (512 if k <= 128 else 256)))
        return threads, math.ceil(queries / (threads * turns))

    def _scan(
        self, queries: Floats, k: int, known: Floats | None, dtype: torch.dtype, *, may_give_up: bool
    ) -> tuple[Floats, Ints] | None:
        """Scan all rows at one precision, and return the squared distances and rows of each query's `k` nearest.

        `known` holds the squared distances of earlier slabs' nearest. With `may_give_up`, it returns None if this
        precision leaves too many candidates, as in a tight cluster.
        """
        products = Products(self._base, torch.from_numpy(queries).to(self._device), k, dtype)
        candidates = Candidates(k, products.bound)
        if known is not None:
            # As the rows -k to -1, so that they win ties.
            query, column = np.divmod(np.arange(known.size), k)
            scores = products.scores_at(known)
            candidates.add(query, column - k, scores.ravel())
            candidates.raise_floors(scores[:, -1] + products.bound)
        for start, block in products.blocks():
            self._collect(block, start, candidates, is_first=start == 0 and known is None)
            if candidates.crowded:
                if may_give_up:
                    return None
                candidates.settle(self._squared_distances(queries, candidates, known))
                candidates.prune()
        candidates.prune()
        return candidates.settle(self._squared_distances(queries, candidates, known))

    def _collect(self, scores: Tensor, start: int, candidates: Candidates, *, is_first: bool) -> None:
        """Add to the candidates the rows of one block that reach their query's floor.

        `scores` is (rows, queries). Only the groups of rows whose maximum is high enough are looked into.
        """
        stride = len(scores) // GROUP
        # Strided groups split up runs of similar rows, and their maxima vectorize well.
        maxima = scores.view(GROUP, stride, scores.shape[1]).amax(dim=0)
        if is_first:
            candidates.raise_floors(_kth_highest(candidates.k, maxima if stride >= candidates.k else scores))
        floors = torch.from_numpy(candidates.floors_as(np.float64 if scores.itemsize == 8 else np.float32))
        floors = floors.to(self._device)
        groups_hit, flat = _places(maxima >= floors), scores.view(-1)
        if len(groups_hit) * 4 > maxima.numel():
            places = _places(floors <= scores)
        else:
            # In the order of memory, since reading a group's members one after another misses the cache each time.
            members = torch.arange(0, len(flat), maxima.numel(), device=self._device)[:, None] + groups_hit
            found = flat.index_select(0, members.view(-1)).view(members.shape)
            places = members.view(-1).index_select(0, _places(found >= floors[groups_hit % len(floors)]))
        rows, queries = np.divmod(places.cpu().numpy(), scores.shape[1])
        candidates.add(queries, rows + start, flat.index_select(0, places).cpu().double().numpy())

    def _squared_distances(self, queries: Floats, candidates: Candidates, known: Floats | None) -> Floats:
        """Compute the candidates' true squared distances. Those of negative rows are looked up in `known`."""
        query, row = candidates.pairs()
        if known is None:
            return rescoring.squared_distances(self._stored, self._metric, queries, query, row)
        squared, ours = known[query, np.minimum(row, 0)], row >= 0
        squared[ours] = rescoring.squared_distances(self._stored, self._metric, queries, query[ours], row[ours])
        return squared


def _kth_highest(k: int, scores: Tensor) -> Floats:
    """Find the k-th highest score in each column. On a CPU, NumPy finds it several times as fast as torch."""
    if not scores.is_cpu:
        return scores.topk(k, dim=0, sorted=False).values.amin(dim=0).cpu().double().numpy()
    columns = scores.T.contiguous().to(torch.promote_types(scores.dtype, torch.float32)).numpy()
    return np.partition(columns, -k, axis=1)[:, -k].astype(np.float64)


def _places(marked: Tensor) -> Tensor:
    """Find the flat indices of a mask's true values."""
    return torch.from_numpy(np.flatnonzero(marked.numpy())) if marked.is_cpu else marked.view(-1).nonzero()[:, 0]
