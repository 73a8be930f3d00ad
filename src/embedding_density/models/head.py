"""A classifier's head: finding it, and reading the features that go into it."""

import threading
from dataclasses import replace
from typing import Any

import torch

from .model import Network

_HEAD_TYPES = torch.nn.Linear, torch.nn.Conv2d


def head_name(module: torch.nn.Module) -> str:
    """Find the name of a torchvision model's head, its last linear or convolutional layer."""
    return [name for name, layer in module.named_modules() if isinstance(layer, _HEAD_TYPES)][-1]


def possible_heads(module: torch.nn.Module) -> list[Any]:
    """List the layers that may be a module's head: the linear ones, and the last convolution."""
    linear, convolutions = ([each for each in module.modules() if isinstance(each, kind)] for kind in _HEAD_TYPES)
    return [*linear, *convolutions[-1:]]


def with_features(network: Network, *, with_logits: bool = True) -> Network:
    """Wrap a classifier so that one pass gives its logits, unless they are left out, and then its head's input.

    The head is the last layer that runs, which in the caller's own module need not be the last that is defined.
    """
    captured = threading.local()

    def keep(_: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        captured.features = inputs[0]

    def forward(module: Any, batch: torch.Tensor) -> torch.Tensor:
        captured.features = None
        logits = network.forward(module, batch)
        if (features := captured.features) is None:
            raise ValueError("it has no linear or convolutional layer to take for its head")
        features = (features.mean(dim=(2, 3)) if features.ndim == 4 else features).flatten(1)
        return torch.hstack([getattr(logits, "logits", logits), features]) if with_logits else features

    for layer in possible_heads(network.module):
        layer.register_forward_pre_hook(keep)
    return replace(network, forward=forward)
