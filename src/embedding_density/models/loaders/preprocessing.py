"""An image model's preprocessing: reading it from a preprocessor_config.json, and describing it in one line."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from ...errors import InputError, preview
from ..canary import canary_image, differs
from .hub import read_json

CONFIG = "preprocessor_config.json"
_SWITCHES = ("do_resize", "do_rescale", "do_normalize")
# The canary's pixels may differ by this much between two spellings of one preprocessing.
_SAME_PIXELS = 1e-3


class Preprocessing(NamedTuple):
    """A transform from an image to a tensor, its description, and the side that it resizes to."""

    transform: Callable[[Image.Image], Any]
    description: str
    side: int | None


@dataclass(frozen=True)
class Steps:
    """The usual steps, each None if it is left out. `resize` is the shortest side, or (height, width)."""

    resize: int | Sequence[int] | None
    interpolation: str
    crop: Sequence[int] | None
    rescale: float | None
    mean: Sequence[float] | None
    std: Sequence[float] | None

    def describe(self) -> str:
        """Spell the steps out in one line."""
        size = f"the shortest side to {self.resize}" if isinstance(self.resize, int) else f"to {_size(self.resize)}"
        steps = (
            f"resize {size} ({self.interpolation})" if self.resize else "no resizing",
            self.crop and f"center-crop to {_size(self.crop)}",
            self.rescale and f"divide by {1 / self.rescale:.4g}",
            f"normalize with mean {_numbers(self.mean)} and std {_numbers(self.std)}" if self.mean else None,
        )
        return ", ".join(step for step in steps if isinstance(step, str))

    def build(self) -> Preprocessing:
        """Make the transform from torchvision's own steps, so that it gives the pixels of a usual training script."""
        from torchvision.transforms import InterpolationMode, functional

        interpolation = InterpolationMode(self.interpolation)

        def transform(image: Image.Image) -> torch.Tensor:
            image = functional.resize(image, self.resize, interpolation) if self.resize else image
            image = functional.center_crop(image, self.crop) if self.crop else image
            pixels = functional.pil_to_tensor(image) / (1 / (self.rescale or 1))
            return functional.normalize(pixels, self.mean, self.std) if self.mean else pixels

        return Preprocessing(transform, self.describe(), int(np.max(self.resize)) if self.resize else None)


def _size(sides: Any) -> str:
    return " x ".join(map(str, np.resize(sides or 0, 2).tolist()))


def _numbers(values: Any) -> str:
    return f"({', '.join(f'{value:.4g}' for value in np.ravel(values))})"


def steps_of(settings: dict[str, Any]) -> Steps:
    """Read the steps from the settings of a transformers image processor."""

    def sides(name: str) -> Any:
        size = settings[name]
        if isinstance(size, int):
            return size
        return size.get("shortest_edge") or [size["height"], size["width"]]

    normalizes = settings.get("do_normalize")
    return Steps(
        sides("size") if settings.get("do_resize") else None,
        Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower(),
        np.resize(sides("crop_size"), 2).tolist() if settings.get("do_center_crop") else None,
        settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale") else None,
        np.ravel(settings["image_mean"]).tolist() if normalizes else None,
        np.ravel(settings["image_std"]).tolist() if normalizes else None,
    )


def scaled_sizes(settings: dict[str, Any], size: int | None) -> dict[str, Any]:
    """Scale a processor's `size` and `crop_size` alike, so that the model gets the same view at `size` pixels."""
    if size is None:
        return {}
    names = ["size", "crop_size"] if settings.get("do_center_crop") else ["size"]
    final = settings[names[-1]]
    factor = size / (final if isinstance(final, int) else min(filter(None, final.values())))

    def scaled(sides: Any) -> Any:
        if isinstance(sides, int):
            return round(sides * factor)
        return {name: scaled(side) for name, side in sides.items() if side}

    return {name: scaled(settings[name]) for name in names}


def read_preprocessing(
    folder: Path,
    recorded: str | None = None,
    remedy: str = "",
    *,
    model_type: str | None = None,
    size: int | None = None,
) -> Preprocessing:
    """Load the preprocessing that a folder's config states, or refuse with an example and any further `remedy`.

    `recorded` is the description in a stored gate or index. A transformers `model_type` implies its own processor,
    whose `size` may be changed.
    """
    config = folder / CONFIG
    if not config.exists() and not (folder / "processor_config.json").exists():
        raise missing_config_error(config, remedy)
    settings = read_json(config) if config.exists() else {}
    if model_type or not config.exists() or {"image_processor_type", "feature_extractor_type"} & set(settings):
        from .transformers import load_processor

        return load_processor(folder, size=size)
    if unstated := [step for step in _SWITCHES if step not in settings]:
        raise InputError(f"{config} must state {preview(unstated)}, or an image_processor_type")
    other_steps = {key for key, is_on in settings.items() if key.startswith("do_") and is_on}
    other_steps -= {*_SWITCHES, "do_center_crop", "do_convert_rgb"}
    # transformers rounds a little differently, and gates of format 1 were calibrated with it.
    if other_steps or (recorded or "").startswith("TorchvisionBackend"):
        from .transformers import load_processor

        return load_processor(folder, settings)
    return _checked_steps(config, settings).build()


def _checked_steps(config: Path, settings: dict[str, Any]) -> Steps:
    """Read the steps of a handwritten config, and refuse what is missing or has two meanings."""
    if settings["do_resize"] and isinstance(side := settings.get("size"), int):
        raise InputError(
            f'"size": {side} in {config} has two meanings. Write {{"shortest_edge": {side}}} for Resize({side}), '
            f'or {{"height": {side}, "width": {side}}} for Resize(({side}, {side}))'
        )
    if "crop_size" in settings and "do_center_crop" not in settings:
        raise InputError(f"{config} has a crop_size, so it must state 'do_center_crop'")
    try:
        return steps_of(settings)
    except KeyError as error:
        raise InputError(f"{config} lacks {error}") from None


def missing_config_error(config: Path, remedy: str) -> InputError:
    """Build the refusal for a model with no stated preprocessing. It ends in a config to paste."""
    example = {
        **{"do_resize": True, "size": {"shortest_edge": 256}, "resample": 2},
        **{"do_center_crop": True, "crop_size": {"height": 224, "width": 224}},
        **{"do_rescale": True, "do_normalize": True},
        **{"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
    }
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in example.items())
    return InputError(
        f"A weights file states no preprocessing, and it is never guessed.{remedy} Save your model's own as {config}. "
        "This example is Resize(256), CenterCrop(224), ToTensor() and ImageNet's Normalize; "
        f"change it to what you validate with:\n{{\n{lines}\n}}"
    )


def check_no_other_config(published: Preprocessing, folder: Path, weights: str, plain_name: str) -> None:
    """Refuse named `weights` if the config in the checkpoint's folder states another preprocessing."""
    if not (folder / CONFIG).exists():
        return
    stated = read_preprocessing(folder)
    if differs(published.transform(canary_image()), stated.transform(canary_image()), _SAME_PIXELS):
        raise InputError(
            f"its preprocessing is stated twice. {weights} means: {published.description}. {folder / CONFIG} says: "
            f"{stated.description}. For the latter, write {plain_name}; for the former, move the config away"
        )
