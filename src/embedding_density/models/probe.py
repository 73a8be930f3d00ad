"""A fixed picture, and a fixed text, whose output tells whether a model, or its preprocessing, is still the same."""

import numpy as np
from PIL import Image

from ..arrays import Floats
from ..data.contents import Modality

# Stored indexes and gates depend on these exact words.
PROBE_TEXT = "My order from 12 March hasn't arrived. Could you refund it?"


def probe_image() -> Image.Image:
    """Stored indexes and gates depend on these exact pixels."""
    y, x = np.mgrid[:300, :380]
    disc = (x - 150) ** 2 + (y - 130) ** 2 < 90**2
    red = np.where(disc, 230 - y // 3, x * 2 // 3)
    green = np.where(disc, 40 + (x // 12 + y // 12) % 2 * 90, 60 + y // 2)
    blue = np.where((x + 2 * y) % 97 < 20, 30, 220 - x // 3)
    return Image.fromarray(np.dstack([red, green, blue]).astype(np.uint8))


def probe_for(modality: Modality) -> Image.Image | str:
    return PROBE_TEXT if modality == "text" else probe_image()


def differs(recorded: Floats | list[float], current: Floats | list[float], tolerance: float = 0.01) -> bool:
    """Whether two outputs are further apart, relative to their length, than devices explain."""
    first, second = np.ravel(recorded), np.ravel(current)
    return first.shape != second.shape or not np.linalg.norm(first - second) <= tolerance * np.linalg.norm(first)
