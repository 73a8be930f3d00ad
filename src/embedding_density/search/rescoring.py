"""Rescoring: computing the true distances of the candidates that a scan at low precision has picked."""

import warnings

import numpy as np
import torch

from ..arrays import Floats, Ints
from ..scores.distance import Metric
from .distances import CANCELLATION_THRESHOLD, from_differences, rounded, squared_lengths

_VALUES_PER_BATCH = 1 << 18

# torch says once that its sparse tensors are in beta.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1).to_sparse_csr()


def squared_distances(stored: Floats, metric: Metric, queries: Floats, query: Ints, row: Ints) -> Floats:
    """Compute the squared distance of each (query, row) pair, reading each row once for all of its queries.

    It runs on the CPU whatever the device, since not every GPU has float64.
    """
    order = np.argsort(row * len(queries) + query)
    query, row = query[order], row[order]
    products, lengths = _products_and_lengths(stored, queries, query, row)
    if metric == "cosine":
        products /= lengths
    both_lengths = squared_lengths(queries)[query] + (1 if metric == "cosine" else np.square(lengths))
    squared = both_lengths - 2 * products
    close = np.flatnonzero(squared <= CANCELLATION_THRESHOLD * both_lengths)
    squared[close] = from_differences(stored, metric, queries, query[close], row[close])
    in_order = np.empty(len(order), np.float32)
    in_order[order] = rounded(squared)
    return in_order


def _products_and_lengths(stored: Floats, queries: Floats, query: Ints, row: Ints) -> tuple[Floats, Floats]:
    """Compute each pair's dot product and its row's length, in float64. The pairs must be sorted by row."""
    bounds = np.flatnonzero(np.diff(row, prepend=-1, append=-1))
    distinct, base, asked = map(torch.from_numpy, (row[bounds[:-1]], stored, queries))
    columns, asked = torch.from_numpy(query), asked.double().T
    products, lengths = asked.new_zeros(len(row)), asked.new_empty(len(distinct))
    step = max(1, _VALUES_PER_BATCH // stored.shape[1])
    for start in range(0, len(distinct), step):
        # Through float32, which vectorizes.
        block = base.index_select(0, distinct[start : start + step]).float().double()
        ends = bounds[start : start + step + 1]
        part, shape = slice(ends[0], ends[-1]), (len(block), len(queries))
        wanted = torch.sparse_csr_tensor(
            torch.from_numpy(ends - ends[0]), columns[part], products[part], shape, check_invariants=False
        )
        products[part] = torch.sparse.sampled_addmm(wanted, block, asked).values()
        torch.linalg.vector_norm(block, dim=1, out=lengths[start : start + step])
    return products.numpy(), np.repeat(lengths.numpy(), np.diff(bounds))
