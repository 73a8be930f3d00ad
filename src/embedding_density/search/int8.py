"""Quantized dot products in int8, which pick candidates on a CPU at twice the speed of any floating-point type.

Both sides are rounded up or down at random, by fixed noise. The errors of a product are then
independent whatever the data, and by Hoeffding's inequality their sum passes `_BOUND_FACTOR` times the
root of their squared ranges with a chance under 3e-14.
"""

import torch
from torch import Tensor

from ..models.int8_kernel import Multiplier, largest_weight

_BOUND_FACTOR = 4.0
_BLOCK = 256
_SAMPLE_SIZE = 4096


class Codes:
    """The base set quantized to one byte a value: `lowest + step * code`, with both for each dimension."""

    def __init__(self, base: Tensor) -> None:
        blocks, dimensions = base.split(4 * _BLOCK), base.shape[1]
        lowest, highest = blocks[0][0].clone(), blocks[0][0].clone()
        for block in blocks:
            torch.minimum(lowest, block.amin(dim=0), out=lowest)
            torch.maximum(highest, block.amax(dim=0), out=highest)
        self._lowest = lowest.float()
        widths = highest.float() - self._lowest
        # Narrow dimensions use fewer codes, or their weights would be rounded away beside those of a wide one.
        self._step = (widths.sqrt() * widths.max().sqrt() / 254.5).clamp(min=1e-30)
        self._noise = torch.rand(2, dimensions, generator=torch.Generator().manual_seed(0x5EED))
        self._mean = ((base[:: 1 + len(base) // _SAMPLE_SIZE].float() - self._lowest) / self._step).mean(dim=0)
        self.codes = torch.empty(base.shape, dtype=torch.uint8)
        self._radius = self._fill(base)

    def _fill(self, base: Tensor) -> float:
        """Quantize the base set into `codes`, and return a bound on any row's distance from the mean code."""
        values, whole = (
            torch.empty(_BLOCK, base.shape[1]),
            torch.empty(_BLOCK, base.shape[1], dtype=torch.int32),
        )
        radii, per_step = torch.empty(len(base)), 1 / self._step
        for block, codes, radius in zip(*(each.split(_BLOCK) for each in (base, self.codes, radii)), strict=True):
            scaled = values[: len(block)].copy_(block).sub_(self._lowest)
            torch.addcmul(self._noise[0], scaled, per_step, out=scaled)
            codes.copy_(whole[: len(block)].copy_(scaled))  # through int32, which vectorizes
            torch.linalg.vector_norm(scaled.sub_(self._mean), dim=1, out=radius)
        return float(radii.max()) + base.shape[1] ** 0.5

    def against(self, queries: Tensor, center: Tensor | None, rows: int) -> tuple[Multiplier, Tensor]:
        """Quantize queries. Returns their multiplier for `base - center`, and a bound on each one's error."""
        weights = queries * self._step
        scales = (weights.abs().amax(dim=1) / (largest_weight() - 0.01)).clamp(min=1e-37)
        rounded = (weights / scales[:, None] + self._noise[1]).floor_()
        origin = (self._lowest if center is None else self._lowest - center).double() + self._step * self._mean
        # The weights' rounding is made to act only on how far a row lies from the mean.
        offsets = queries.double() @ origin - scales * (rounded.double() @ self._mean.double())
        ranges = torch.hypot(weights.double().norm(dim=1), scales.double() * self._radius)
        in_float32 = 2.0**-21 * (offsets.abs() + 255 * weights.double().abs().sum(dim=1))
        return Multiplier(rounded.to(torch.int8), scales, offsets.float(), rows), _BOUND_FACTOR * ranges + in_float32
