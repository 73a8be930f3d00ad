"""Turn NumPy arrays and torch tensors of pixels into PIL images."""

from typing import Any

import numpy as np
from PIL import Image

from ...arrays import as_array
from ...errors import InputError

_CHANNELS = (1, 3, 4)
# Resizing overshoots a little.
_OVERSHOOT = 0.02
# No normalized image is this bright, and few of 0 to 255 are darker.
_MIN_BYTE_PEAK = 8


def holds_pixels(values: Any) -> bool:
    """Tell an array of pixels from a matrix of embeddings: it has more dimensions, or is of unsigned integers."""
    dimensions = len(values.shape) if hasattr(values, "__array__") and hasattr(values, "dtype") else 0
    if dimensions > 2:
        return tuple(values.shape[-2:]) != (1, 1)  # as pooling leaves a network's features
    return dimensions == 2 and str(values.dtype).endswith(("uint8", "uint16"))


def is_batch(pixels: Any) -> bool:
    """Tell a batch of images from one image, and refuse a shape that could be either."""
    shape = tuple(pixels.shape)
    if len(shape) != 3 or shape[2] in _CHANNELS:
        return len(shape) > 3
    if shape[0] in (3, 4) and isinstance(pixels, np.ndarray):
        raise InputError(
            f"An array of shape {shape} could be one image or {shape[0]} grey ones. "
            "Pass [array] for the former, or list(array) for the latter."
        )
    return shape[0] not in _CHANNELS


def to_image(pixels: Any) -> Image.Image:
    """Convert one image: grey, RGB or RGBA, with its channels first or last, as integers or as floats from 0 to 1."""
    values = as_array(pixels)
    if values.ndim == 3 and values.shape[2] not in _CHANNELS and values.shape[0] in _CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] in _CHANNELS)):
        raise InputError(f"An array of shape {tuple(pixels.shape)} is not one image of 1, 3 or 4 channels.")
    if values.dtype == np.uint8 or (values.dtype == np.uint16 and values.ndim == 2):
        return Image.fromarray(values)
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "fb" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        values = values * 255.0
    elif not (low >= 0 and high <= 255 and (high >= _MIN_BYTE_PEAK or values.dtype.kind != "f")):
        raise InputError(
            f"An image's values run from {low:.3g} to {high:.3g}, not from 0 to 1 or 255, as if it were normalized. "
            "Each model applies its own preprocessing, so pass the images as they were before your transform."
        )
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
