"""Speeding up a loaded embedder without changing its embeddings: lower precision, packed weights, skipped work."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .batching import TOKENS_PER_IMAGE, image_batch_size


def variants(
    module: nn.Module, device: torch.device, dtype: torch.dtype
) -> Iterator[tuple[torch.dtype, list[Callable[[Any], None]]]]:
    """Yield precisions with the changes to make at each, fastest first. `dtype` is the device's fastest."""
    skipping: list[Callable[[Any], None]] = [skip_unused_work] if _is_dinov2(module) else []
    if dtype != torch.float32:
        if device.type == "cpu":
            rows = image_batch_size(device, dtype) * TOKENS_PER_IMAGE
            yield dtype, [functools.partial(pack_linear_layers, rows=rows), *skipping]
        if skipping:
            yield dtype, skipping
        yield dtype, []
    if skipping:
        yield torch.float32, skipping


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
    if _is_dinov2(module) and module.config.hidden_act == "gelu" and not module.config.use_swiglu_ffn:
        for block in module.encoder.layer:
            block.mlp.fc1 = PackedLinear(block.mlp.fc1, rows, gelu=True)
            block.mlp.set_submodule("activation_fn", nn.Identity(), strict=True)
    for name, layer in list(module.named_modules()):
        if type(layer) is nn.Linear:
            module.set_submodule(name, PackedLinear(layer, rows))


def skip_unused_work(module: Any) -> None:
    """Patch DINOv2 to finish its last layer for the class token only, and to cache its position embeddings."""
    last = module.encoder.layer[-1]
    # The class token's result is broadcast over the patches, which nothing reads afterwards.
    for layer in (last.attention.o_proj, last.norm2):
        layer.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],))
    interpolate = module.embeddings.interpolate_pos_encoding

    @functools.cache
    def positions(shape: torch.Size, dtype: torch.dtype, height: int, width: int) -> torch.Tensor:
        return interpolate(module.embeddings.cls_token.new_empty(shape, dtype=dtype), height, width)

    module.embeddings.interpolate_pos_encoding = lambda tokens, height, width: positions(
        tokens[:1].shape, tokens.dtype, height, width
    )


def _is_dinov2(module: Any) -> bool:
    return type(module).__name__ == "Dinov2Model"
