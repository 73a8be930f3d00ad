"""Loading image models in the transformers format, and the helpers that other loaders use."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from ...errors import InputError, preview
from ..model import Network, Role
from .hub import names_in_config, other_task_in_config, read_json
from .preprocessing import Preprocessing, read_preprocessing, scaled_sizes, steps_of

LOCAL = {"local_files_only": True, "trust_remote_code": False}


def load(folder: Path, role: Role, size: int | None) -> Network:
    """Load an image classifier or embedder with its own image processor, at its own size or at `size` pixels."""
    kind = transformers.AutoModel if role == "embedder" else transformers.AutoModelForImageClassification
    module, missing = load_trained(kind, folder, role)
    transform, preprocessing, side = read_preprocessing(folder, model_type=module.config.model_type, size=size)
    if role == "classifier":
        config = read_json(folder / "config.json")
        names, task = names_in_config(config), other_task_in_config(config)
        return Network(module, transform, preprocessing, _logits, class_names=names, other_task=task)
    if getattr(module.config, "mask_ratio", 0):  # ViT-MAE would hide most of each image, at random
        module.config.mask_ratio = 0.0
    pooling, forward = _pooling(module, has_pooler=not missing, is_resized=size is not None)
    return Network(module, transform, preprocessing, forward, pooling, side)


def load_trained(kind: Any, folder: Path, role: Role, **options: Any) -> tuple[Any, list[str]]:
    """Load a checkpoint as the class `kind`, and refuse it if weights that matter are missing.

    Also returns the names of the missing weights of an embedder's pooler, which it may do without.
    """
    with quiet():
        dtype = torch.float32 if role == "embedder" else "auto"
        module, report = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **LOCAL, **options)
    # transformers fills missing weights with random numbers and goes on.
    missing = sorted(name for name in report["missing_keys"] if "mask_token" not in name)
    untrained = [name for name in missing if role == "classifier" or not name.startswith("pooler.")]
    if untrained:
        raise InputError(f"it has no weights for {preview(untrained, 3)}, so it is not a trained {role}")
    return module, missing


def load_processor(folder: Path, settings: dict[str, Any] | None = None, size: int | None = None) -> Preprocessing:
    """Load a folder's image processor, or make a generic one from `settings`. `size` changes the size of its output."""
    with quiet():
        if settings is None:
            processor = transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL)
        else:
            processor = transformers.TorchvisionBackend.from_dict({"rescale_factor": 1 / 255, **settings})
        if size:
            own = json.loads(processor.to_json_string())
            processor = type(processor).from_dict(own | scaled_sizes(own, size))
    sides = {name: value for name, value in dict(getattr(processor, "size", None) or {}).items() if value}
    fraction = getattr(processor, "crop_pct", None)
    side = int(max(sides.values()) / (fraction or 1)) if sides else None

    def transform(image: Image.Image) -> torch.Tensor:
        grey = {"do_convert_rgb": False} if image.mode == "L" else {}
        return processor(image, return_tensors="pt", **grey)["pixel_values"][0]

    try:
        steps = steps_of(json.loads(processor.to_json_string())).describe()
    except KeyError, ValueError:  # a size of another kind, such as a longest edge
        steps = str(sides)
    description = f"{type(processor).__name__}: {steps}" + (f", crop_pct {fraction}" if fraction else "")
    return Preprocessing(transform, description, side if processor.do_resize else None)


def _logits(module: Any, pixels: torch.Tensor) -> torch.Tensor:
    return module(pixel_values=pixels).logits


def _pooling(module: Any, *, has_pooler: bool, is_resized: bool) -> tuple[str, Callable[[Any, Any], torch.Tensor]]:
    """Choose how a model's outputs become one embedding. Returns the pooling's name and the forward function."""
    method = "get_image_features" if hasattr(module, "get_image_features") else "forward"
    # ViT, CLIP and their like refuse another size unless they are told to expect it.
    takes_option = "interpolate_pos_encoding" in inspect.signature(getattr(module, method)).parameters
    options = {"interpolate_pos_encoding": True} if is_resized and takes_option else {}

    def run(module: Any, pixels: torch.Tensor) -> Any:
        return getattr(module, method)(pixel_values=pixels, **options)

    if method != "forward":
        return "image features", lambda module, pixels: run(module, pixels).pooler_output
    has_class_token = hasattr(getattr(module, "embeddings", None), "cls_token")
    # BEiT has a class token, but is trained on the mean of its patches.
    if has_class_token and not getattr(module.config, "use_mean_pooling", False):
        return "class token", lambda module, pixels: run(module, pixels).last_hidden_state[:, 0]
    if not has_pooler:
        raise InputError("it has neither a class token nor a trained pooler, so it gives no embedding")
    return "pooler", lambda module, pixels: run(module, pixels).pooler_output


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' load report and progress bars. `load_trained` checks what matters in the report."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
