"""Exact nearest neighbors, in blocks, on any device.

Matrix products at the fastest precision pick candidates: every row whose score lies within the
rounding bound of the k-th best. Their distances are then computed one pair at a time in float32,
so an answer depends neither on the precision, nor on the other queries in the batch.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import Floats, Ints
from ..models.cores import on_every_core
from ..models.device import pick_device
from ..scores.density import Metric
from .candidates import Candidates
from .products import GROUP, Base, Products

_QUERIES_A_STREAM = 128


class Nearest(NamedTuple):
    squared_distances: Floats
    rows: Ints


def as_distances(nearest: Nearest, metric: Metric) -> tuple[Floats, Ints]:
    squared, rows = nearest
    return squared / 2 if metric == "cosine" else np.sqrt(squared), rows


class ExactSearch:
    def __init__(self, stored: Floats, metric: Metric, device: str | None = None) -> None:
        self._metric, self._device = metric, pick_device(device)
        self._base = Base(torch.from_numpy(stored).to(self._device), metric == "cosine")
        self._pairs_at_once = max(1, (1 << 18 if self._device.type == "cpu" else 1 << 26) // stored.shape[1])

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        return as_distances(self.nearest(queries, k), self._metric)

    def nearest(self, queries: Floats, k: int, earlier: Nearest | None = None, first_row: int = 0) -> Nearest:
        """These rows count from `first_row`, and compete with the k nearest `earlier` ones."""
        result = Nearest(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64))
        precisions = self._base.precisions(len(queries), k if earlier is None else 1)
        streams, size = self._division(len(queries), k)

        def answer(start: int) -> None:
            part = slice(start, start + size)
            block = torch.from_numpy(queries[part]).to(self._device)
            known = earlier and earlier.squared_distances[part]
            for dtype in list(precisions):
                if found := self._scan(block, k, known, dtype, may_give_up=dtype != precisions[-1]):
                    break
                with suppress(ValueError):  # another stream may have given up on it too
                    precisions.remove(dtype)
            assert found
            result.squared_distances[part], rows = found
            result.rows[part] = rows + first_row
            if earlier:
                result.rows[part][rows < 0] = earlier.rows[part][np.nonzero(rows < 0)[0], rows[rows < 0]]

        list((on_every_core if streams > 1 else map)(answer, range(0, len(queries), size)))
        return result

    def _division(self, queries: int, k: int) -> tuple[int, int]:
        """How many streams work side by side, and how many queries each takes at a time."""
        if self._device.type != "cpu":
            return 1, 1024
        # Picking candidates uses only one core, so each core gets queries of its own if there are enough.
        cores = torch.get_num_threads()
        streams = cores if queries >= cores * _QUERIES_A_STREAM else 1
        turns = math.ceil(queries / (streams * (512 if k <= 128 else 256)))
        return streams, math.ceil(queries / (streams * turns))

    def _scan(
        self, queries: Tensor, k: int, known: Floats | None, dtype: torch.dtype, *, may_give_up: bool
    ) -> tuple[Floats, Ints] | None:
        """None if this precision leaves too many candidates, as in a tight cluster."""
        products = Products(self._base, queries, k, dtype)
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
        return candidates.settle(self._squared_distances(queries, candidates, known))

    def _collect(self, scores: Tensor, start: int, candidates: Candidates, *, is_first: bool) -> None:
        """`scores` is (rows, queries). Look only into the groups of rows whose maximum is high enough."""
        stride = len(scores) // GROUP
        # Strided groups split up runs of similar rows, and their maxima vectorize well.
        groups = scores.view(GROUP, stride, scores.shape[1])
        maxima = groups.amax(dim=0)
        if is_first:
            best = (maxima if stride >= candidates.k else scores).T.topk(candidates.k, dim=1, sorted=False)
            candidates.raise_floors(best.values.amin(dim=1).cpu().double().numpy())
        floors = torch.from_numpy(candidates.floors_as(np.float64 if scores.itemsize == 8 else np.float32))
        floors = floors.to(self._device)
        group, query = (maxima >= floors).nonzero(as_tuple=True)
        if len(query) * 4 > maxima.numel():
            row, query = (floors <= scores).nonzero(as_tuple=True)
        else:
            member, hit = (groups[:, group, query] >= floors[query]).nonzero(as_tuple=True)
            query, row = query[hit], member * stride + group[hit]
        candidates.add(query.cpu().numpy(), (row + start).cpu().numpy(), scores[row, query].cpu().double().numpy())

    def _squared_distances(self, queries: Tensor, candidates: Candidates, known: Floats | None) -> Floats:
        every_query, every_row = candidates.pairs()
        squared, is_ours = np.empty(len(every_row), np.float32), every_row >= 0
        if known is not None:
            squared[~is_ours] = known[every_query[~is_ours], every_row[~is_ours]]
        query, row = (torch.from_numpy(numbers[is_ours]).to(self._device) for numbers in (every_query, every_row))
        result = queries.new_empty(len(row))
        for start in range(0, len(row), self._pairs_at_once):
            part = slice(start, start + self._pairs_at_once)
            gaps = self._base.vectors.index_select(0, row[part]).float()
            if self._base.cosine:
                gaps /= self._base.lengths[row[part], None]
            gaps -= queries.index_select(0, query[part])
            torch.sum(gaps.square_(), dim=1, out=result[part])
        squared[is_ours] = result.cpu().numpy()
        return squared
