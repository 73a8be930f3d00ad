"""Loading a DINOv2 folder as an embedder without importing transformers, which takes longer than all the rest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from ..dinov2 import Dinov2
from ..model import Network
from .hub import read_json
from .preprocessing import CONFIG, scaled_sizes, steps_of

_PROCESSOR = "BitImageProcessor"
_ARCHITECTURE = {"model_type": "dinov2", "hidden_act": "gelu", "use_swiglu_ffn": False, "num_channels": 3}
_PREPROCESSING = {"image_processor_type": _PROCESSOR, "resample": Image.Resampling.BICUBIC} | dict.fromkeys(
    ("do_resize", "do_center_crop", "do_rescale", "do_normalize"), True
)


def load(folder: Path, size: int | None) -> Network | None:
    """Load a folder that is laid out like the published DINOv2 models. Any other gives None."""
    config, weights_file = read_json(folder / "config.json"), folder / "model.safetensors"
    if not (_ARCHITECTURE.items() <= config.items() and weights_file.exists() and (folder / CONFIG).exists()):
        return None
    if not _PREPROCESSING.items() <= (settings := read_json(folder / CONFIG)).items():
        return None
    try:
        steps = steps_of(settings | scaled_sizes(settings, size))
        module = Dinov2(config, {name: weight.float() for name, weight in load_file(weights_file).items()})
    except KeyError:
        return None
    if not isinstance(steps.resize, int) or steps.resize < max(steps.crop or ()):
        return None
    mean, std = (torch.tensor(each)[:, None, None] * (1 / (steps.rescale or 1)) for each in (steps.mean, steps.std))
    transform = partial(_transform, steps.resize, steps.crop or (), mean, std)
    return Network(
        module, transform, f"{_PROCESSOR}: {steps.describe()}", pooling="class token", resizes_to=steps.resize
    )


def _transform(shortest_side: int, crop: Sequence[int], mean: Tensor, std: Tensor, image: Image.Image) -> Tensor:
    """Preprocess an image to the same values as transformers' processor. torch resizes bytes faster than Pillow."""
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    sides = [int(shortest_side * side / min(image.size)) for side in pixels.shape[2:]]
    pixels = functional.interpolate(pixels, sides, mode="bicubic", antialias=True)[0]
    for dimension, (side, kept) in enumerate(zip(sides, crop, strict=True), 1):
        pixels = pixels.narrow(dimension, (side - kept) // 2, kept)
    return (pixels - mean).div_(std)
