"""oneDNN's int8 matrix product, which a CPU computes at least twice as fast as one in floating point."""

import functools
from contextlib import suppress

import torch
from torch import Tensor


@functools.cache
def largest_weight() -> int:
    """Find the largest int8 weight that this CPU multiplies exactly.

    That is 127; 63 where it adds pairs of products in 16 bits, as AVX2 does; and 0 if it has no such kernel.
    """
    if not torch.cpu.get_capabilities().get("avx2"):
        return 0
    with suppress(AttributeError, RuntimeError, TypeError):  # the operators are torch's own, and may change
        return next(filter(_is_exact_up_to, (127, 63)), 0)
    return 0


def _is_exact_up_to(largest: int) -> bool:
    """Test whether the kernel sums products with weights this large without saturating."""
    weights, codes = torch.full((64, 64), largest, dtype=torch.int8), torch.full((64, 64), 255, dtype=torch.uint8)
    # Small products may take another kernel than large ones.
    sums = [Multiplier(weights[:n], torch.ones(n), torch.zeros(n), m)(codes[:m]) for n in (1, 64) for m in (1, 64)]
    return all((each == 64 * 255 * largest).all() for each in sums)


class Multiplier:
    """Computes `codes @ weights.T * scales + offsets`. The weights are packed once, for about this many `rows`."""

    def __init__(self, weights: Tensor, scales: Tensor, offsets: Tensor, rows: int) -> None:
        self._scales, self._offsets = scales, offsets
        # Packing pads one row of weights to a whole block, which then takes twice as long as reading the codes.
        is_packed = len(weights) > 1
        self._weights = torch.ops.onednn.qlinear_prepack(weights, [rows, weights.shape[1]]) if is_packed else weights
        self._zero_points = torch.zeros(len(scales), dtype=torch.long)

    def __call__(self, codes: Tensor) -> Tensor:
        """Multiply a matrix of unsigned 8-bit codes by the weights, giving float32."""
        if len(self._scales) == 1:
            return torch.addcmul(self._offsets, torch._int_mm(codes, self._weights.T), self._scales)
        weights = (self._weights, self._scales, self._zero_points, self._offsets)
        return torch.ops.onednn.qlinear_pointwise(codes, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], "")
