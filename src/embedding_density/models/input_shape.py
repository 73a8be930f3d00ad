"""Fitting images to the input that a model takes: one channel, or a fixed size."""

from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from ..data.images.decode import Unreadable
from ..errors import InputError

# (channels, height, width), with None for whatever is free.
type Shape = Sequence[int | None]


class WrongSize(Unreadable):
    """An image is not of the `size`, as (width, height), that the model takes."""

    size: tuple[int, int]


def first_layer_shape(module: Any) -> Shape:
    """Read a torch module's number of input channels from its first convolution."""
    filters = (weight for name, weight in module.named_parameters() if weight.ndim == 4 and name.endswith("weight"))
    return next((weight.shape[1] for weight in filters), None), None, None


def fit_transform(transform: Callable[[Any], Any], description: str, shape: Shape) -> tuple[Callable[[Any], Any], str]:
    """Wrap a transform so that it gets grey images if the model takes one channel, and rejects a wrong size."""
    channels, height, width = shape

    def fitted(image: Image.Image) -> Any:
        try:
            pixels = transform(image.convert("L") if channels == 1 else image)
        except RuntimeError as error:
            if channels != 1 or "broadcast" not in str(error):
                raise
            raise InputError("it takes one channel (grey), so state one image_mean and one image_std") from error
        if height and width and tuple(pixels.shape[-2:]) != (height, width):
            wrong = WrongSize(
                f"after preprocessing, an image has {pixels.shape[-1]} x {pixels.shape[-2]} pixels, "
                f"but the model takes {width} x {height}"
            )
            wrong.size = width, height
            raise wrong
        return pixels

    return fitted, f"convert to grey, {description}" if channels == 1 else description
