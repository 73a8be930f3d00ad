"""Quantizing an embedder's linear layers to int8. Every device does the same arithmetic, with a kernel or not."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .int8_kernel import Multiplier, largest_weight

# Seven bits, which AVX2 multiplies exactly. The vectors of stored indexes depend on both.
_LARGEST_WEIGHT, _LARGEST_CODE = 63, 255
_USUAL_ROWS = 512


def quantize(module: nn.Module, device: torch.device) -> None:
    """Replace every linear layer with an `Int8Linear`, in place."""
    has_kernel = device.type == "cpu" and largest_weight() >= _LARGEST_WEIGHT
    for name, layer in list(module.named_modules()):
        if type(layer) is nn.Linear:
            module.set_submodule(name, Int8Linear(layer, has_kernel=has_kernel))


class Int8Linear(nn.Module):
    """A linear layer with a scale for each output's weights, and a range for each input row.

    So it needs no calibration data, and a row's result does not depend on the rest of its batch.
    """

    def __init__(self, layer: nn.Linear, *, has_kernel: bool) -> None:
        super().__init__()
        scales = (layer.weight.abs().amax(dim=1) / _LARGEST_WEIGHT).clamp(min=1e-30)
        rounded = (layer.weight / scales[:, None]).round()
        # What a row's lowest value adds to each output, and the bias.
        self.offsets = nn.Buffer(torch.stack([rounded.sum(dim=1) * scales, layer.bias]))
        self._kernel = None
        if has_kernel:
            self._kernel = Multiplier(rounded.to(torch.int8), scales, torch.zeros_like(scales), _USUAL_ROWS)
        else:
            self.rounded, self.scales = nn.Buffer(rounded), nn.Buffer(scales)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        lowest = rows.amin(dim=1, keepdim=True)
        step = ((rows.amax(dim=1, keepdim=True) - lowest) / _LARGEST_CODE).clamp_(min=1e-30)
        codes = (rows - lowest).div_(step).round_()
        if self._kernel:
            products = self._kernel(codes.to(torch.int32).to(torch.uint8))  # through int32, which vectorizes
        else:
            products = functional.linear(codes, self.rounded).mul_(self.scales)
        outputs = products.mul_(step).addcmul_(lowest, self.offsets[0]).add_(self.offsets[1])
        return outputs.unflatten(0, inputs.shape[:-1])
