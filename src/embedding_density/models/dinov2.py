"""DINOv2 (Oquab et al., 2023) for inference: it computes the class token's embedding and nothing else.

It gives what transformers' `Dinov2Model` gives, starts three seconds sooner, and does less work for each image.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .device import is_onednn_faster

type Weights = Mapping[str, Tensor]


class Dinov2(nn.Module):
    """Embeds a batch of images of any one size. `weights` has transformers' names; a missing one raises `KeyError`."""

    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        super().__init__()
        kernel, bias = _parameters(weights, "embeddings.patch_embeddings.projection")
        self.patch_size, self.patches = kernel.shape[-1], _linear(kernel.flatten(1), bias)
        self.class_token = nn.Buffer(weights["embeddings.cls_token"])
        self.positions = nn.Buffer(weights["embeddings.position_embeddings"])
        layers = range(config["num_hidden_layers"])
        self.blocks = nn.ModuleList(Block(config, weights, f"encoder.layer.{number}") for number in layers)
        self.norm = _layer_norm(config, weights, "layernorm")
        self._resized_positions: dict[tuple[Any, ...], Tensor] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = self.tokens(pixels)
        for block in self.blocks:
            tokens = block(tokens, class_token_only=block is self.blocks[-1])
        return self.norm(tokens[:, 0])

    def tokens(self, pixels: Tensor) -> Tensor:
        """Cut images into patches, and give the first block's input, of shape (images, 1 + patches, width)."""
        side = self.patch_size
        patches = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5)
        tokens = self.patches(patches.flatten(3).flatten(1, 2))
        tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1), tokens], dim=1)
        return tokens.add_(self._positions_for(*patches.shape[1:3]))

    def _positions_for(self, rows: int, columns: int) -> Tensor:
        """Resize the position embeddings to a grid of patches, once."""
        key = (rows, columns, self.positions.dtype, self.positions.device)
        if (resized := self._resized_positions.get(key)) is None:
            side = math.isqrt(self.positions.shape[1])
            grid = self.positions[:, 1:].float().mT.unflatten(2, (side, side))
            grid = functional.interpolate(grid, (rows, columns), mode="bicubic").flatten(2).mT
            resized = torch.cat([self.positions[:, :1], grid.to(self.positions.dtype)], dim=1)
            self._resized_positions = {key: resized}
        return resized


class Block(nn.Module):
    """A transformer block. One layer gives queries, keys and values, and the layer scales are part of the weights."""

    def __init__(self, config: Mapping[str, Any], weights: Weights, name: str) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        self.norm1, self.norm2 = (_layer_norm(config, weights, f"{name}.norm{number}") for number in (1, 2))
        parts = [_parameters(weights, f"{name}.attention.attention.{part}") for part in ("query", "key", "value")]
        self.qkv = _linear(*map(torch.cat, zip(*parts, strict=True)))
        self.projection = _scaled(weights, f"{name}.attention.output.dense", f"{name}.layer_scale1.lambda1")
        self.expand = _linear(*_parameters(weights, f"{name}.mlp.fc1"))
        self.activation: nn.Module = nn.GELU()
        self.contract = _scaled(weights, f"{name}.mlp.fc2", f"{name}.layer_scale2.lambda1")

    def forward(self, tokens: Tensor, *, class_token_only: bool = False) -> Tensor:
        queries, keys, values = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if class_token_only:
            tokens, queries = tokens[:, :1], queries[:, :, :1]
        attended = _attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = self.projection(attended).add_(tokens)
        return self.contract(self.activation(self.expand(self.norm2(tokens)))).add_(tokens)


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Compute scaled dot-product attention: by torch's fused kernel, unless plain products are faster."""
    if queries.dtype != torch.bfloat16 or not is_onednn_faster(queries.device):
        return functional.scaled_dot_product_attention(queries, keys, values)
    # Centering the keys changes no softmax, and keeps the scores small enough for bfloat16.
    images = zip(queries * queries.shape[-1] ** -0.5, keys - keys.mean(dim=2, keepdim=True), values, strict=True)
    # An image at a time, so that its scores stay in the cache.
    return torch.stack([(query @ key.mT).softmax(dim=-1) @ value for query, key, value in images])


def _parameters(weights: Weights, layer: str) -> tuple[Tensor, Tensor]:
    return weights[f"{layer}.weight"], weights[f"{layer}.bias"]


def _holding[Layer: nn.Linear | nn.LayerNorm](layer: Layer, weight: Tensor, bias: Tensor) -> Layer:
    layer.weight, layer.bias = (nn.Parameter(each, requires_grad=False) for each in (weight, bias))
    return layer


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    # At its full size, or on the meta device, it would take half a second to make weights that are then replaced.
    layer = nn.Linear(1, 1)
    layer.out_features, layer.in_features = weight.shape
    return _holding(layer, weight, bias)


def _scaled(weights: Weights, layer: str, scale: str) -> nn.Linear:
    weight, bias = _parameters(weights, layer)
    return _linear(weight * weights[scale][:, None], bias * weights[scale])


def _layer_norm(config: Mapping[str, Any], weights: Weights, layer: str) -> nn.LayerNorm:
    return _holding(nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"]), *_parameters(weights, layer))
