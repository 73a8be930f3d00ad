"""Speeding up a loaded network without changing its outputs: lower precision, and weights packed for oneDNN."""

import copy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .batching import TOKENS_PER_IMAGE, image_batch_size
from .device import fastest_dtype, is_onednn_faster
from .dinov2 import Block
from .model import Role

# How far the canary's output may move. The first is a cosine of 0.998 between unit vectors.
_REDUCED_PRECISION_TOLERANCE, _FULL_PRECISION_TOLERANCE = 0.063, 1e-4


class Variant(NamedTuple):
    """A way to run a network. Without a `dtype`, it keeps its own precision."""

    dtype: torch.dtype | None
    is_packed: bool

    @property
    def tolerance(self) -> float:
        return _REDUCED_PRECISION_TOLERANCE if self.dtype else _FULL_PRECISION_TOLERANCE

    def of(self, module: nn.Module, device: torch.device) -> nn.Module:
        """Make this variant of a module, which stays as it is. At one precision, the two share their weights."""
        shared = {} if self.dtype else {id(weight): weight for weight in module.parameters()}
        module = copy.deepcopy(module, shared).to(self.dtype)
        if self.is_packed:
            pack_weights(module, image_batch_size(device, self.dtype or torch.float32) * TOKENS_PER_IMAGE)
        return module


def variants(role: Role, device: torch.device) -> list[Variant]:
    """List the variants to try, fastest first. A classifier keeps its precision, so that it keeps its predictions."""
    dtype, found = fastest_dtype(device), []
    if role == "embedder" and dtype != torch.float32:
        found = [Variant(dtype, is_packed=True)] * (device.type == "cpu") + [Variant(dtype, is_packed=False)]
    return found + [Variant(None, is_packed=True)] * is_onednn_faster(device)


def pack_weights(module: Any, rows: int) -> None:
    """Make linear layers and convolutions run on oneDNN, with weights that are packed once and not for every batch.

    `rows` is the usual number of tokens in a batch. The layers keep their attributes, which some models read.
    """
    with_gelu = set()
    for block in [each for each in module.modules() if isinstance(each, Block)]:
        with_gelu.add(block.expand)
        block.activation = nn.Identity()
    for layer in module.modules():
        if type(layer) is nn.Linear:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), rows)
            activation: tuple[Any, ...] = ("gelu", [], "none") if layer in with_gelu else ("none", [], "")
            vars(layer)["forward"] = partial(_linear, packed, layer.bias, *activation)
        elif type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
            weight = layer.weight.detach().contiguous(memory_format=torch.channels_last)
            packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry)
            vars(layer)["forward"] = partial(_convolution, packed, layer.bias, *geometry, "none", [], "")


def _linear(*operands: Any) -> Tensor:
    *settings, inputs = operands
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), *settings)


def _convolution(*operands: Any) -> Tensor:
    *settings, inputs = operands
    return torch.ops.mkldnn._convolution_pointwise(inputs.contiguous(memory_format=torch.channels_last), *settings)
