"""Exact nearest neighbors, in blocks, on any device.

Matrix products at the fastest precision pick candidates: every row whose score lies within the
rounding bound of the k-th best. Their distances are then computed one pair at a time in float32,
so an answer depends neither on the precision, nor on the other queries in the batch.
"""

import numpy as np
import torch
from torch import Tensor

from ..arrays import Floats, Ints
from ..models.device import fastest_dtype, pick_device
from ..scores.density import Metric
from .backends import Searchable
from .candidates import Candidates

_QUERY_BLOCK = 1024
_GROUP = 32
_FLOAT32_ROUNDOFF = 2.0**-24


def open_search(base: Searchable, search: str, refill: bool) -> "ExactSearch":
    return ExactSearch(base.vectors, base.metric, base.device)


class ExactSearch:
    def __init__(self, stored: Floats, metric: Metric, device: str | None = None) -> None:
        self._device = pick_device(device)
        self._cosine = metric == "cosine"
        self._base = torch.from_numpy(stored).to(self._device)
        on_cpu = self._device.type == "cpu"
        # A block of scores has this many bytes for each query: in cache on a CPU, and few launches on a GPU.
        self._score_bytes = 1 << 14 if on_cpu else 1 << 18
        self._pairs_at_once = max(1, (1 << 18 if on_cpu else 1 << 26) // stored.shape[1])
        # Euclidean scores lose their digits far from the origin, so they are taken from the mean.
        self._center = None if self._cosine else self._base.mean(dim=0)
        self._lengths = self._base.new_empty(len(stored), dtype=torch.float32)
        # Into one tensor: small results kept between large scratch blocks stop those from being reused.
        for block, lengths in zip(self._base.split(1024), self._lengths.split(1024), strict=True):
            torch.linalg.vector_norm(self._centered(block.float()), dim=1, out=lengths)
        self._longest = float(self._lengths.max())
        self._off_unit_length = float((self._lengths - 1).abs().max())

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        distances, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        precisions = self._precisions(len(queries))
        for start in range(0, len(queries), _QUERY_BLOCK):
            part = slice(start, start + _QUERY_BLOCK)
            block = torch.from_numpy(queries[part]).to(self._device)
            while (found := self._scan(block, k, precisions[0], may_give_up=len(precisions) > 1)) is None:
                precisions.pop(0)
            distances[part], rows[part] = found
        return distances / 2 if self._cosine else np.sqrt(distances), rows

    def _precisions(self, queries: int) -> list[torch.dtype]:
        """Fastest first. The next is tried when a tight cluster leaves too many candidates."""
        ladder = [torch.float32] if self._device.type == "mps" else [torch.float32, torch.float64]
        # One query is bound by memory, so it is best to multiply the vectors as they are stored.
        fastest = torch.float16 if queries == 1 else fastest_dtype(self._device)
        return [fastest, *ladder] if self._cosine and fastest != torch.float32 else ladder

    def _centered(self, vectors: Tensor) -> Tensor:
        return vectors if self._center is None else vectors - self._center.to(vectors.dtype)

    def _scan(self, queries: Tensor, k: int, dtype: torch.dtype, may_give_up: bool) -> tuple[Floats, Ints] | None:
        rounded = self._centered(queries.to(dtype))
        candidates = Candidates(k, self._rounding_bound(queries, rounded))
        size = self._score_bytes // dtype.itemsize * (16 if dtype == self._base.dtype and len(queries) == 1 else 1)
        size = min(max(size, 4 * k), len(self._base))
        # Laid out by base row, so that a short last block is contiguous too.
        scores = rounded.new_empty(-(-size // _GROUP) * _GROUP, len(queries)).T
        for start in range(0, len(self._base), size):
            self._multiply(rounded, start, size, scores)
            self._collect(scores, start, candidates)
            if candidates.crowded:
                if may_give_up:
                    return None
                candidates.settle(self._squared_distances(queries, candidates))
        candidates.prune()
        return candidates.settle(self._squared_distances(queries, candidates))

    def _multiply(self, rounded: Tensor, start: int, size: int, scores: Tensor) -> None:
        """Fill `scores` for one block of the base set; higher is nearer."""
        block = self._centered(self._base[start : start + size].to(rounded.dtype))
        # Stored vectors are all but of unit length, and the bound allows for that until the last resort.
        if self._cosine and rounded.dtype == torch.float64:
            block /= block.norm(dim=1, keepdim=True)
        filled = scores[:, : len(block)]
        if len(rounded) == 1:
            filled[0] = block @ rounded[0]
        else:
            torch.mm(block, rounded.T, out=filled.T)
        if not self._cosine:
            filled -= block.square().sum(dim=1) / 2
        scores[:, len(block) :] = -torch.inf

    def _collect(self, scores: Tensor, start: int, candidates: Candidates) -> None:
        """Look only into the groups of scores whose maximum is high enough."""
        stride = scores.shape[1] // _GROUP
        # Strided groups split up runs of similar rows, and their maxima vectorize well.
        groups = scores.T.view(_GROUP, stride, len(scores))
        maxima = groups.amax(dim=0)
        if start == 0:
            best = (maxima.T if stride >= candidates.k else scores).topk(candidates.k, dim=1, sorted=False)
            candidates.raise_floors(best.values.amin(dim=1).cpu().double().numpy())
        floors = torch.from_numpy(candidates.floors_as(np.float64 if scores.itemsize == 8 else np.float32))
        floors = floors.to(self._device)
        group, query = (maxima >= floors).nonzero(as_tuple=True)
        if len(query) * 4 > maxima.numel():
            column, query = (floors <= scores.T).nonzero(as_tuple=True)
        else:
            member, hit = (groups[:, group, query] >= floors[query]).nonzero(as_tuple=True)
            query, column = query[hit], member * stride + group[hit]
        candidates.add(
            query.cpu().numpy(), (column + start).cpu().numpy(), scores[query, column].cpu().double().numpy()
        )

    def _rounding_bound(self, queries: Tensor, rounded: Tensor) -> Floats:
        """For each query, how far a score may lie from the one that the final distance implies."""
        roundoff = torch.finfo(rounded.dtype).eps / 2
        dimensions = queries.shape[1]
        if rounded.itemsize == 2:
            # The query's own rounding, then that of the base vector and of the result.
            query_error = (rounded.float() - queries).norm(dim=1).cpu().double().numpy()
            return query_error + 2.02 * roundoff + self._off_unit_length + 2 * dimensions * _FLOAT32_ROUNDOFF
        backend = torch.backends.cuda if self._device.type == "cuda" else torch.backends.mkldnn
        # The caller may have allowed torch to cut float32 products short.
        cut_short = rounded.itemsize == 4 and backend.matmul.fp32_precision not in ("ieee", "none")
        relative = (dimensions + 8) * roundoff + cut_short * 2.0**-6
        lengths = rounded.norm(dim=1).cpu().double().numpy()
        if self._cosine:
            return np.full(
                len(queries), relative + 4 * _FLOAT32_ROUNDOFF + (rounded.itemsize == 4) * self._off_unit_length
            )
        return relative * self._longest * (lengths + self._longest) + 4 * _FLOAT32_ROUNDOFF * lengths**2

    def _squared_distances(self, queries: Tensor, candidates: Candidates) -> Floats:
        query, row = (torch.from_numpy(numbers).to(self._device) for numbers in candidates.pairs())
        result = queries.new_empty(len(row))
        for start in range(0, len(row), self._pairs_at_once):
            part = slice(start, start + self._pairs_at_once)
            gaps = self._base.index_select(0, row[part]).float()
            if self._cosine:
                gaps /= self._lengths[row[part], None]
            gaps -= queries.index_select(0, query[part])
            torch.sum(gaps.square_(), dim=1, out=result[part])
        return result.cpu().numpy()
