"""The canary: a fixed image or text whose output tells whether a model and its preprocessing are still the same."""

from typing import Any

import numpy as np
from PIL import Image

from ..arrays import Floats
from .input_shape import WrongSize
from .model import Input, Model

# Stored indexes and gates depend on these exact words.
CANARY_TEXT = "My order from 12 March hasn't arrived. Could you refund it?"
# This and the tolerances below decide whether a stored index or gate accepts a model.
_MIN_PROBABILITY = 1e-35


def canary_image() -> Image.Image:
    """Draw the canary image. Stored indexes and gates depend on these exact pixels."""
    y, x = np.mgrid[:300, :380]
    disc = (x - 150) ** 2 + (y - 130) ** 2 < 90**2
    red = np.where(disc, 230 - y // 3, x * 2 // 3)
    green = np.where(disc, 40 + (x // 12 + y // 12) % 2 * 90, 60 + y // 2)
    blue = np.where((x + 2 * y) % 97 < 20, 30, 220 - x // 3)
    return Image.fromarray(np.dstack([red, green, blue]).astype(np.uint8))


def canary_for(modality: Input) -> Image.Image | str:
    return CANARY_TEXT if modality == "text" else canary_image()


def prepare_canary(model: Model) -> Any:
    """Make a model's input from the canary. For a model of a fixed size that does not resize, it has that size."""
    try:
        return model.prepare(canary_for(model.modality))
    except WrongSize as error:
        return model.prepare(canary_image().resize(error.size))


def differs(recorded: Floats | list[float], current: Floats | list[float], tolerance: float = 0.01) -> bool:
    """Tell whether two outputs are further apart than `tolerance` times the recorded one's length.

    The default allows for the differences between devices.
    """
    first, second = np.ravel(recorded), np.ravel(current)
    return first.shape != second.shape or not np.linalg.norm(first - second) <= tolerance * np.linalg.norm(first)


def extra_canary_inputs(modality: Input, size: tuple[int, int]) -> dict[str, Image.Image | str]:
    """Make extra canaries, by name, for a model that fails or saturates on the usual one.

    The images have the given `size`, and some are faint. Stored gates depend on these exact inputs and names.
    """
    if modality == "text":
        return {text: text for text in ("a", "the of and", "12 34", "good bad", CANARY_TEXT[::-1])}
    picture, grey = canary_image().resize(size, Image.Resampling.NEAREST), Image.new("RGB", size, "grey")
    faded = {f"contrast {contrast}": Image.blend(grey, picture, contrast) for contrast in (1, 0.3, 0.05, 0)}
    return {**faded, "black": Image.new("RGB", size), "white": Image.new("RGB", size, "white")}


def flatten_output(output: Floats) -> Floats:
    """Flatten an output into one row, in which a class that is masked by an infinite logit counts as 0."""
    return np.where(np.isinf(output), 0, output).reshape(-1)


def is_distinctive(output: list[float]) -> bool:
    """Tell whether an output identifies its model. Values that are all near 0 or 1 do not: many models give those."""
    values = np.abs(output)
    return bool((np.minimum(values, np.abs(1 - values)) > 0.01).any())


def outputs_differ(recorded: list[float], current: list[float]) -> bool:
    """Tell whether two canary outputs come from different models.

    Saturated probabilities are also compared by their logarithms, where the small ones count.
    """
    first, second = np.array(recorded), np.array(current)
    if differs(first, second):
        return True
    if is_distinctive(recorded) or not ((first >= 0) & (first <= 1)).all():
        return False
    # One that has rounded to zero says nothing.
    both = (first > _MIN_PROBABILITY) & (second > _MIN_PROBABILITY)
    small = both & (first < 0.5)
    return differs(np.log(first[small]), np.log(second[small]), 0.03)
