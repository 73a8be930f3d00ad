"""Scoring all base rows against queries by matrix products, at one precision and with an error bound.

A score is a dot product, less half the row's squared length for the Euclidean metric. Higher is nearer.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..arrays import Floats
from ..models.device import fastest_dtype
from ..models.int8_kernel import largest_weight
from . import int8

# Blocks of scores have a multiple of this many rows.
GROUP = 32
_FLOAT32_ROUNDOFF = 2.0**-24
# With fewer rows than this for each neighbor, rescoring the extra candidates costs more than int8 saves.
INT8_ROWS_PER_NEIGHBOR = 200
_MIN_QUERIES_FOR_INT8 = 192


class Base:
    """The base set's vectors on a device, with their center, their lengths and, once needed, their int8 codes."""

    def __init__(self, vectors: Tensor, cosine: bool) -> None:
        self.vectors, self.cosine = vectors, cosine
        # Euclidean scores lose their digits far from the origin, so they are taken from the mean.
        self.center = None if cosine else vectors.mean(dim=0)
        self.lengths = vectors.new_empty(len(vectors), dtype=torch.float32)
        scratch = vectors.new_empty((256 if vectors.is_cpu else 16384, vectors.shape[1]), dtype=torch.float32)
        for block, lengths in zip(vectors.split(len(scratch)), self.lengths.split(len(scratch)), strict=True):
            torch.linalg.vector_norm(self.centered(scratch[: len(block)].copy_(block)), dim=1, out=lengths)
        self.longest = float(self.lengths.max())
        self.off_unit_length = float((self.lengths - 1).abs().max())
        self.codes: int8.Codes | None = None
        self._was_searched = False

    def centered(self, vectors: Tensor) -> Tensor:
        return vectors if self.center is None else vectors - self.center.to(vectors.dtype)

    def precisions(self, queries: int, k: int) -> list[torch.dtype]:
        """List the precisions to search in, fastest first, quantizing the base set if int8 is one.

        The next is tried when a tight cluster leaves too many candidates.
        """
        device = self.vectors.device
        ladder = [torch.float32] if device.type == "mps" else [torch.float32, torch.float64]
        # One query is bound by memory, so it is best to multiply the vectors as they are stored.
        fastest = torch.float16 if queries == 1 else fastest_dtype(device)
        ladder = [fastest, *ladder] if self.cosine and fastest != torch.float32 else ladder
        # Quantize the base set for many queries or on the second search, when the cost is likely to pay off.
        repays, self._was_searched = self._was_searched or queries >= _MIN_QUERIES_FOR_INT8, True
        suits_int8 = device.type == "cpu" and repays and len(self.vectors) >= INT8_ROWS_PER_NEIGHBOR * max(k, 40)
        # AVX2's kernel, the one with 7-bit weights, is no faster than float16 for one query.
        if suits_int8 and largest_weight() >= (127 if queries == 1 else 63):
            self.codes = self.codes or int8.Codes(self.vectors)
            return [torch.int8, *ladder]
        return ladder


class Products:
    """The scores of some queries against the base set at one precision. `bound` is each query's largest error."""

    def __init__(self, base: Base, queries: Tensor, k: int, dtype: torch.dtype) -> None:
        self._base, self._queries, self._dtype = base, queries, dtype
        self._rounded = base.centered(queries.to(torch.float32 if dtype == torch.int8 else dtype))
        # A block of scores has this many bytes for each query: in cache on a CPU, and few launches on a GPU.
        size = (1 << 14 if base.vectors.is_cpu else 1 << 18) // self._rounded.itemsize
        if dtype in (torch.int8, base.vectors.dtype) and base.vectors.is_cpu:
            size *= int(np.clip(256 // len(queries), 1, 16 if base.cosine or dtype == torch.int8 else 1))
        # Rows are converted a step at a time. A block has more groups than k, so that their maxima set a floor.
        self._step = size
        size = size if size >= GROUP * k else max(size, 2 * GROUP * min(k, 1000), 4 * k)
        self._size = -(-min(size, len(base.vectors)) // GROUP) * GROUP
        self.bound = self._rounding_bound()
        if dtype == torch.int8 and base.codes:
            self._codes = base.codes.codes
            self._multiply, coding_bound = base.codes.against(self._rounded, base.center, self._size)
            self.bound = self.bound + coding_bound.numpy()

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        """Yield each block's first row and its (rows, queries) scores, which the next block may overwrite."""
        base, size = self._base, self._size
        scores = self._rounded.new_empty(size, len(self._rounded))
        for start in range(0, len(base.vectors), size):
            rows = min(size, len(base.vectors) - start)
            if self._dtype != torch.int8:
                for first in range(0, rows, self._step):
                    self._in_floats(start + first, scores[first : min(rows, first + self._step)])
            elif rows == size:
                scores = self._in_integers(start)
            else:
                scores[:rows] = self._in_integers(start)
            scores[rows:] = -torch.inf
            yield start, scores

    def _in_floats(self, start: int, scores: Tensor) -> None:
        """Fill `scores` for the rows from `start`, by a floating-point product."""
        base, rounded = self._base, self._rounded
        block = base.centered(base.vectors[start : start + len(scores)].to(rounded.dtype))
        # Stored vectors are all but of unit length, and the bound allows for that until the last resort.
        if base.cosine and rounded.dtype == torch.float64:
            block /= block.norm(dim=1, keepdim=True)
        if len(rounded) == 1:
            scores[:, 0] = block @ rounded[0]
        else:
            torch.mm(block, rounded.T, out=scores)
        if not base.cosine:
            scores -= block.square().sum(dim=1, keepdim=True) / 2

    def _in_integers(self, start: int) -> Tensor:
        """Score the block of rows from `start`, by an int8 product."""
        base, part = self._base, slice(start, start + self._size)
        scores = self._multiply(self._codes[part])
        return scores if base.cosine else scores.sub_(base.lengths[part, None].square() / 2)

    def scores_at(self, squared_distances: Floats) -> Floats:
        """Convert squared distances from each query into the scores that such rows would get."""
        base, queries = self._base, self._queries.cpu().double()
        lengths = (queries if base.center is None else queries - base.center.cpu()).square().sum(dim=1).numpy()
        return np.asarray((lengths[:, None] + base.cosine - squared_distances) / 2)

    def _rounding_bound(self) -> Floats:
        """Bound, for each query, how far a score may lie from the one that the final distance implies."""
        base, queries, rounded = self._base, self._queries, self._rounded
        roundoff = torch.finfo(rounded.dtype).eps / 2
        dimensions = queries.shape[1]
        if rounded.itemsize == 2:
            # The query's own rounding, then that of the base vector and of the result.
            query_error = (rounded.float() - queries).norm(dim=1).cpu().double().numpy()
            roundings = 2.02 if queries.is_cpu else 10  # a GPU may round partial sums too
            return query_error + roundings * roundoff + base.off_unit_length + 2 * dimensions * _FLOAT32_ROUNDOFF
        backend = torch.backends.cuda if queries.is_cuda else torch.backends.mkldnn
        # The caller may have allowed torch to cut float32 products short.
        cut_short = self._dtype == torch.float32 and backend.matmul.fp32_precision not in ("ieee", "none")
        relative = (dimensions + 8) * roundoff + cut_short * 2.0**-6
        if base.cosine:
            off_unit_length = (rounded.itemsize == 4) * base.off_unit_length
            return np.full(len(queries), relative + 4 * _FLOAT32_ROUNDOFF + off_unit_length)
        lengths = rounded.norm(dim=1).cpu().double().numpy()
        underflow = dimensions * torch.finfo(torch.float32).tiny
        return relative * base.longest * (lengths + base.longest) + 4 * _FLOAT32_ROUNDOFF * lengths**2 + underflow
