"""Models named `torchvision/NAME[.WEIGHTS][:FILE]`."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torchvision import models

from ..errors import InputError, some
from .internals import head_name
from .model import Network, Role


def load(name: str, role: Role) -> Network:
    named, _, file = name.removeprefix("torchvision/").partition(":")
    architecture, _, variant = named.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no classifier {architecture!r}; see torchvision.models.list_models()")
    published = models.get_model_weights(architecture)
    if variant and variant not in published.__members__:
        raise InputError(f"{architecture} has the weights {some(published.__members__)}, not {variant!r}")
    if file:
        weights = published[variant] if variant else _weights_like(Path(file), published, architecture)
        module, class_names = _from_file(architecture, Path(file)), None
    else:
        weights = published[variant or "DEFAULT"]
        with redirect_stdout(io.StringIO()):  # torch announces a download there, among a command's results
            module = models.get_model(architecture, weights=weights, progress=sys.stderr.isatty())
        class_names = weights.meta["categories"]
    transform = weights.transforms()
    preprocessing = " ".join(repr(transform).split())
    if role == "classifier":
        return Network(module, transform, preprocessing, class_names=class_names)
    module.set_submodule(head_name(module), torch.nn.Identity())
    return Network(module, transform, preprocessing, pooling="before the head", resizes_to=max(transform.resize_size))


def _weights_like(file: Path, published: Any, architecture: str) -> Any:
    """The published weights whose preprocessing a local file takes, if that is beyond doubt."""
    candidates = [weights for weights in published if weights.url.endswith("/" + file.name)] or list(published)
    if len({repr(weights.transforms()) for weights in candidates}) > 1:
        choices = " or ".join(f"torchvision/{architecture}.{weights.name}:{file}" for weights in candidates)
        raise InputError(f"its published weights differ in preprocessing, so say which yours follow: {choices}")
    return candidates[0]


def _from_file(architecture: str, file: Path) -> torch.nn.Module:
    if file.suffix == ".safetensors":
        state = load_file(file)
    else:
        state = torch.load(file, map_location="cpu", weights_only=True)
    # These two rescale their input when built from the published weights, and so when fine-tuned.
    options = {"transform_input": True, "init_weights": False} if architecture in ("googlenet", "inception_v3") else {}
    with torch.device("meta"):
        head = head_name(models.get_model(architecture, **options))
    if f"{head}.weight" not in state:
        raise InputError(f"{file} is not the state_dict of a {architecture}: it has no {head}.weight")
    module = models.get_model(architecture, num_classes=len(state[f"{head}.weight"]), **options)
    module.load_state_dict(state)
    return module
