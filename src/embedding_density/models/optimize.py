"""Speeding up a loaded embedder without changing its embeddings: lower precision and packed weights."""

from typing import Any

import torch
from torch import nn

from .dinov2 import Block


def variants(device: torch.device, dtype: torch.dtype) -> list[tuple[torch.dtype, bool]]:
    """List the precisions to try, each with whether to pack the weights, fastest first. `dtype` is the device's."""
    if dtype == torch.float32:
        return []
    return [(dtype, True), (dtype, False)] if device.type == "cpu" else [(dtype, False)]


class PackedLinear(nn.Module):
    """A linear layer whose weights are packed for oneDNN once, not for every batch. With `gelu`, it fuses that in."""

    def __init__(self, layer: nn.Linear, rows: int, gelu: bool = False) -> None:
        super().__init__()
        # Some models read a layer's weights themselves.
        self.weight, self.bias = layer.weight, layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), rows)
        self._activation: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), self._packed, self.bias, *self._activation)


def pack_linear_layers(module: Any, rows: int) -> None:
    """Replace every linear layer with a `PackedLinear`, in place. `rows` is the usual number of tokens in a batch."""
    for block in [each for each in module.modules() if isinstance(each, Block)]:
        block.expand, block.activation = PackedLinear(block.expand, rows, gelu=True), nn.Identity()
    for name, layer in list(module.named_modules()):
        if type(layer) is nn.Linear:
            module.set_submodule(name, PackedLinear(layer, rows))
