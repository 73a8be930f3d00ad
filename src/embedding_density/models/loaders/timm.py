"""Loading image models in the timm format."""

from pathlib import Path
from typing import Any

import timm
import torch

from ...errors import InputError
from ..model import Network, Role
from .hub import names_in_config, read_json


def load(folder: Path, role: Role) -> Network:
    """Load a timm model with its own transform. As an embedder, it gives the features before its head."""
    module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    settings = timm.data.resolve_model_data_config(module)
    transform = timm.data.create_transform(**settings)
    preprocessing = f"timm {settings}"
    if role == "embedder":
        side = int(max(settings["input_size"][1:]) / settings["crop_pct"])
        return Network(module, transform, preprocessing, _features, "before the head", side)
    if not module.num_classes:
        raise InputError("it has no classification head, so it is not a trained classifier")
    return Network(module, transform, preprocessing, class_names=names_in_config(read_json(folder / "config.json")))


def _features(module: Any, pixels: torch.Tensor) -> torch.Tensor:
    return module.forward_head(module.forward_features(pixels), pre_logits=True)
