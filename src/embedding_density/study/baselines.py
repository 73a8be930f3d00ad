"""The OOD baselines that need a torch classifier's insides: penultimate features for Mahalanobis, and ODIN."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..arrays import Floats
from ..errors import InputError
from ..models import shared_network
from ..models.batching import to_device
from ..models.model import Model, Network
from ..scores.logits import log_odds


def _network_of(classifier: Model) -> Network:
    if classifier.network is None:
        raise InputError("ODIN and Mahalanobis need a classifier's insides, which only a torch model shows.")
    return classifier.network


def with_features(classifier: Model) -> Model:
    """Wrap a classifier so that each output row holds its logits and then its penultimate features."""
    _network_of(classifier)
    return shared_network.with_features(classifier)


def odin(classifier: Model, settings: Sequence[tuple[float, float]], columns: Sequence[int]) -> Model:
    """Wrap a classifier so that it gives the ODIN score (Liang et al.) for each (temperature, epsilon).

    The score is the log-odds of the top softmax probability, among the outputs in `columns`, after one signed gradient
    step. Epsilon is measured in the model's own input, that is, after normalization, as the paper's formula has it.
    """
    network = _network_of(classifier)
    device = next(network.module.requires_grad_(False).parameters()).device

    def forward(module: Any, pixels: torch.Tensor) -> torch.Tensor:
        def logits_of(pixels: torch.Tensor) -> torch.Tensor:
            return network.forward(module, pixels).float()[:, list(columns)]

        with torch.enable_grad():
            logits = logits_of(pixels := pixels.detach().requires_grad_())
            steps = {
                temperature: _gradient_sign(pixels, logits / temperature)
                for temperature in {temperature for temperature, epsilon in settings if epsilon}
            }
        with torch.no_grad():
            scaled = [
                (logits_of(pixels - epsilon * steps[temperature]) if epsilon else logits) / temperature
                for temperature, epsilon in settings
            ]
            return torch.hstack(scaled)

    scaled_logits = to_device(replace(network, forward=forward, needs_gradients=True), device).run

    def run(inputs: Sequence[Any]) -> Floats:
        each_setting = np.split(scaled_logits(inputs), len(settings), axis=1)
        return np.column_stack([log_odds(each, each.argmax(axis=1)) for each in each_setting])

    return replace(classifier, run=run)


def _gradient_sign(pixels: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Compute the sign of the loss's gradient in the input, with the predicted class as the target."""
    loss = torch.nn.functional.cross_entropy(logits, logits.argmax(dim=1), reduction="sum")
    return torch.autograd.grad(loss, pixels, retain_graph=True)[0].sign()
