"""Loading image models named `torchvision/NAME[.WEIGHTS][:FILE]`, from published weights or a local checkpoint."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torchvision import models

from ...errors import InputError, preview
from ..model import Network, Role

# These rescale their input if they were built from the published weights, and not if trained from scratch.
_RESCALING = ("googlenet", "inception_v3")
_FROM_SCRATCH = "NONE"


def load(name: str, role: Role) -> Network:
    """Build the architecture with its weights and their transform. As an embedder, it loses its head."""
    named, _, file = name.removeprefix("torchvision/").partition(":")
    architecture, _, variant = named.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no classifier {architecture!r}; see torchvision.models.list_models()")
    published = models.get_model_weights(architecture)
    if variant and variant not in published.__members__ and not (variant == _FROM_SCRATCH and file):
        raise InputError(f"{architecture} has the weights {preview(published.__members__)}, not {variant!r}")
    if file:
        weights = published.__members__.get(variant) or _infer_weights(Path(file), published, architecture)
        is_published = weights.url.endswith("/" + Path(file).name)
        module, class_names = (
            _from_file(architecture, Path(file), variant or (weights.name if is_published else "")),
            None,
        )
    else:
        weights = published[variant or "DEFAULT"]
        with redirect_stdout(io.StringIO()):  # torch announces a download there, among a command's results
            module = models.get_model(architecture, weights=weights, progress=sys.stderr.isatty())
        class_names = weights.meta["categories"]
    transform = weights.transforms()
    preprocessing = " ".join(repr(transform).split())
    if architecture in _RESCALING:
        preprocessing += f" transform_input={module.transform_input}"
    if role == "classifier":
        return Network(module, transform, preprocessing, class_names=class_names)
    module.set_submodule(head_name(module), torch.nn.Identity())
    return Network(module, transform, preprocessing, pooling="before the head", resizes_to=max(transform.resize_size))


def _infer_weights(file: Path, published: Any, architecture: str) -> Any:
    """Find the published weights whose preprocessing a local checkpoint follows, or raise if that is ambiguous."""
    candidates = [weights for weights in published if weights.url.endswith("/" + file.name)] or list(published)
    if len({repr(weights.transforms()) for weights in candidates}) > 1:
        choices = " or ".join(f"torchvision/{architecture}.{weights.name}:{file}" for weights in candidates)
        raise InputError(f"its published weights differ in preprocessing, so say which yours follow: {choices}")
    return candidates[0]


def _from_file(architecture: str, file: Path, variant: str) -> torch.nn.Module:
    """Load a state_dict into the architecture, with as many classes as the checkpoint's head has."""
    if file.suffix == ".safetensors":
        state = load_file(file)
    else:
        state = torch.load(file, map_location="cpu", weights_only=True)
    options = _rescaling_options(architecture, file, variant, state) if architecture in _RESCALING else {}
    with torch.device("meta"):
        head = head_name(models.get_model(architecture, **options))
    if f"{head}.weight" not in state:
        raise InputError(f"{file} is not the state_dict of a {architecture}: it has no {head}.weight")
    module = models.get_model(architecture, num_classes=len(state[f"{head}.weight"]), **options)
    # The auxiliary heads serve only in training.
    module.load_state_dict({key: value for key, value in state.items() if not (options and _is_auxiliary(key))})
    return module


def _is_auxiliary(key: str) -> bool:
    return key.lower().startswith("aux")


def _rescaling_options(architecture: str, file: Path, variant: str, state: Any) -> dict[str, bool]:
    """Choose the constructor's options for GoogLeNet or Inception, or raise if its input rescaling is unknown."""
    has_auxiliary_heads = any(map(_is_auxiliary, state))
    # torchvision drops GoogLeNet's auxiliary heads when it loads the published weights.
    if not variant and not (architecture == "googlenet" and has_auxiliary_heads):
        raise InputError(
            f"it reads its input differently if it was fine-tuned, so say how it was trained: "
            f"torchvision/{architecture}.IMAGENET1K_V1:{file} from the published weights, or "
            f"torchvision/{architecture}.{_FROM_SCRATCH}:{file} from scratch"
        )
    return {"transform_input": variant not in ("", _FROM_SCRATCH), "aux_logits": False, "init_weights": False}


def head_name(module: torch.nn.Module) -> str:
    """Find the name of the last linear or convolutional layer, which turns features into logits."""
    layers = [name for name, layer in module.named_modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    return layers[-1]
