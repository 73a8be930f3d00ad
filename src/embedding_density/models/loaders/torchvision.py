"""Loading image models named `torchvision/NAME[.WEIGHTS][:FILE]`, from published weights or a local checkpoint."""

import io
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torchvision import models

from ...errors import InputError, preview
from ..canary import canary_image
from ..head import head_name
from ..model import Network, Role
from ..names import ModelName
from .checkpoint import State, load_weights, read_checkpoint
from .hub import read_json
from .preprocessing import CONFIG, Preprocessing, Steps, check_no_other_config, read_preprocessing

# These rescale their input if they were built from the published weights, and not if trained from scratch.
_RESCALING = ("googlenet", "inception_v3")


def load(name: ModelName, role: Role, recorded: str | None) -> Network:
    """Build the architecture with its weights and its preprocessing. As an embedder, it loses its head."""
    architecture = name.key.partition(".")[0]
    weights = published_weights(name, recorded)
    if name.path:
        file = Path(name.path)
        preprocessing = _checkpoint_preprocessing(name, weights, recorded)
        state, class_names = read_checkpoint(file)
        options: dict[str, Any] = {}
        if architecture.startswith("vit_"):  # its position embeddings depend on the size of its input
            options = {"image_size": preprocessing.transform(canary_image()).shape[-1]}
        if architecture in _RESCALING:
            rescales = weights is not None or _rescales_input(architecture, file, state)
            options = {"transform_input": rescales, "aux_logits": False, "init_weights": False}
        module = models.get_model(architecture, **options)
        load_weights(module, state, [head_name(module)], needs_head=role == "classifier")
    else:
        with redirect_stdout(io.StringIO()):  # torch announces a download there, among a command's results
            module = models.get_model(architecture, weights=weights, progress=sys.stderr.isatty())
        preprocessing, class_names = _published_preprocessing(weights), weights.meta["categories"]
    transform, description, side = preprocessing
    if architecture in _RESCALING:
        description += f", transform_input={module.transform_input}"
    if role == "classifier":
        return Network(module, transform, description, class_names=class_names)
    module.set_submodule(head_name(module), torch.nn.Identity())
    return Network(module, transform, description, pooling="before the head", resizes_to=side)


def published_weights(name: ModelName, recorded: str | None = None) -> Any:
    """Find the published weights that a name means, or None for a checkpoint that names none."""
    architecture, _, variant = name.key.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no classifier {architecture!r}; see torchvision.models.list_models()")
    published = models.get_model_weights(architecture)
    if variant and variant not in published.__members__:
        raise InputError(f"{architecture} has the weights {preview(published.__members__)}, not {variant!r}")
    if variant or not name.path:
        return published[variant or "DEFAULT"]
    if not (recorded and recorded.startswith("ImageClassification(")):
        return None
    # Format 1 assumed a published preprocessing for a checkpoint, and recorded its repr.
    return max(published, key=lambda weights: recorded.startswith(" ".join(repr(weights.transforms()).split())))


def _published_preprocessing(weights: Any) -> Preprocessing:
    preset = weights.transforms()
    steps = Steps(preset.resize_size[0], preset.interpolation.value, preset.crop_size, 1 / 255, preset.mean, preset.std)
    return Preprocessing(preset, steps.describe(), max(preset.resize_size))


def _checkpoint_preprocessing(name: ModelName, weights: Any, recorded: str | None) -> Preprocessing:
    """Get a checkpoint's preprocessing: that of the named published weights, or else the config beside it."""
    architecture, folder = name.key.partition(".")[0], Path(name.path).parent
    if weights is None:
        names = (replace(name, key=f"{architecture}.{each.name}") for each in models.get_model_weights(architecture))
        remedy = f" If you kept that of the published weights, name those: {' or '.join(map(str, names))}."
        return read_preprocessing(folder, recorded, remedy)
    preprocessing = _published_preprocessing(weights)
    if recorded is None:
        check_no_other_config(preprocessing, folder, weights.name, str(replace(name, key=architecture)))
    return preprocessing


def _rescales_input(architecture: str, file: Path, state: State) -> bool:
    """Get `transform_input` for a GoogLeNet or Inception checkpoint, or raise if it is unknown."""
    config = file.with_name(CONFIG)
    if config.exists() and (stated := read_json(config).get("transform_input")) is not None:
        return bool(stated)
    # torchvision drops GoogLeNet's auxiliary heads when it loads the published weights.
    if architecture == "googlenet" and any("aux1." in key for key in state):
        return False
    raise InputError(
        f'it reads its input differently if it was fine-tuned. In {config}, add "transform_input": true if it '
        "began from the published weights, or false if it was trained from scratch"
    )
