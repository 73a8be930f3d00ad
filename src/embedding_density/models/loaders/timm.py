"""Loading image models in the timm format, and checkpoints named `timm/NAME[.TAG]:FILE`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch

from ...errors import InputError, preview
from ..canary import canary_image
from ..model import Network, Role
from ..names import ModelName
from .checkpoint import load_weights, read_checkpoint
from .hub import names_in_config, read_json
from .preprocessing import Preprocessing, Steps, check_no_other_config, read_preprocessing


def load(folder: Path, role: Role, size: int | None) -> Network:
    """Load a timm model's folder, with its own transform, at its own size or at `size` pixels."""
    module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    if role == "classifier" and not module.num_classes:
        raise InputError("it has no classification head, so it is not a trained classifier")
    settings = timm.data.resolve_model_data_config(module)
    if size:
        settings["input_size"] = (settings["input_size"][0], size, size)
        if hasattr(module, "set_input_size"):  # a transformer's position embeddings depend on it
            module.set_input_size(img_size=(size, size))
    preprocessing = _preprocessing(settings)
    return _network(module, preprocessing, role, names_in_config(read_json(folder / "config.json")))


def load_checkpoint(name: ModelName, role: Role, recorded: str | None) -> Network:
    """Load a checkpoint, with the preprocessing of the published weights that its tag names, or else of its config."""
    architecture, _, tag = name.key.partition(".")
    if not timm.is_model(architecture):
        raise InputError(f"timm has no architecture {architecture!r}; see timm.list_models()")
    folder, tagged = Path(name.path).parent, timm.list_pretrained(f"{architecture}.*")
    if tag and name.key not in tagged:
        raise InputError(f"timm's published weights are {preview(tagged, 8)}, not {name.key!r}")
    published = timm.models.get_pretrained_cfg(name.key)
    if tag:
        preprocessing = _preprocessing(timm.data.resolve_data_config(pretrained_cfg=published.to_dict()))
        if recorded is None:
            check_no_other_config(preprocessing, folder, tag, str(replace(name, key=architecture)))
    else:
        example = replace(name, key=next(iter(tagged), f"{architecture}.TAG"))
        remedy = f" If you kept that of published weights, name those, as in {example}."
        preprocessing = read_preprocessing(folder, recorded, remedy)
    state, class_names = read_checkpoint(Path(name.path))
    # A transformer's position embeddings depend on the size of its input.
    size = tuple(preprocessing.transform(canary_image()).shape[1:])
    module = timm.create_model(name.key, num_classes=1000, **({"img_size": size} if published.fixed_input_size else {}))
    heads = module.pretrained_cfg["classifier"]
    load_weights(module, state, [heads] if isinstance(heads, str) else heads, needs_head=role == "classifier")
    return _network(module, preprocessing, role, class_names)


def _preprocessing(settings: dict[str, Any]) -> Preprocessing:
    """Make timm's own transform for a data config."""
    size, fraction = settings["input_size"][1:], settings["crop_pct"]
    resized = [int(side / fraction) for side in size]
    resize = resized if settings["crop_mode"] == "squash" or size[0] != size[1] else resized[0]
    steps = Steps(resize, settings["interpolation"], size, 1 / 255, settings["mean"], settings["std"])
    return Preprocessing(timm.data.create_transform(**settings), steps.describe(), max(resized))


def _network(module: Any, preprocessing: Preprocessing, role: Role, class_names: list[str] | None) -> Network:
    """Wrap a module. As an embedder, it gives the features before its head."""
    transform, description, side = preprocessing
    if role == "embedder":
        return Network(module, transform, description, _features, "before the head", side)
    return Network(module, transform, description, class_names=class_names)


def _features(module: Any, pixels: torch.Tensor) -> torch.Tensor:
    return module.forward_head(module.forward_features(pixels), pre_logits=True)
