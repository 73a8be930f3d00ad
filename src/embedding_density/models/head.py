"""A classifier's head: finding it, and reading the features that go into it."""

import threading
from dataclasses import replace
from typing import Any

import torch

from .model import Network


def head_name(module: torch.nn.Module) -> str:
    """Find the name of the last linear or convolutional layer, which turns features into logits."""
    layers = [name for name, layer in module.named_modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    if not layers:
        raise ValueError("it has no linear or convolutional layer to take for its head")
    return layers[-1]


def with_features(network: Network, *, with_logits: bool = True) -> Network:
    """Wrap a classifier so that one pass gives its logits, unless they are left out, and then its head's input."""
    captured = threading.local()

    def keep(_: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        captured.features = inputs[0].mean(dim=(2, 3)) if inputs[0].ndim == 4 else inputs[0]

    def forward(module: Any, batch: torch.Tensor) -> torch.Tensor:
        captured.features = None
        logits = network.forward(module, batch)
        features = captured.features.flatten(1)
        return torch.hstack([getattr(logits, "logits", logits), features]) if with_logits else features

    network.module.get_submodule(head_name(network.module)).register_forward_pre_hook(keep)
    return replace(network, forward=forward)
