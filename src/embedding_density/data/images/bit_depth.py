"""Scale high-bit-depth images (16-bit, 32-bit or float) to 8 bits.

Files rarely say how much of their range is used, so the values that become black and white are read from the pixels.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from ...arrays import Objects

# The pixel values that become black and white.
type Range = tuple[float, float]
# One range for each camera. Images of one dtype and shape count as one camera's.
type PixelRanges = Mapping[str, Range]

# These constants decide the pixels that a model sees: changing one changes the vectors of a stored index.
_SENSOR_WHITES = (255, 1023, 4095, 16383, 65535)
# Resampling, and a sensor's black level, carry values a little past their range.
_OVERSHOOT = 0.1
_IGNORED_EXTREMES = 16
# Grey levels, out of 255. An image that would use fewer is taken to be in other units.
_MIN_INTEGER_LEVELS, _MIN_FLOAT_LEVELS = 8, 32
_MIN_FRAMES_PER_CAMERA = 8


def camera_of(values: Objects) -> str:
    """Name an image's camera by its dtype and shape. An index stores its pixel ranges under these names."""
    return f"{values.dtype.name} {'x'.join(map(str, values.shape))}"


def fit_camera_ranges(frames: Iterable[tuple[str, Range]]) -> dict[str, Range]:
    """Compute one pixel range for each camera that has enough frames, from the frames' own ranges.

    It runs from the 25th percentile of their black points to the 75th of their white points.
    """
    by_camera = defaultdict(list)
    for camera, own in frames:
        by_camera[camera].append(own)
    return {
        camera: (
            float(np.quantile([black for black, _ in ranges], 0.25, method="lower")),
            float(np.quantile([white for _, white in ranges], 0.75, method="higher")),
        )
        for camera, ranges in by_camera.items()
        if len(ranges) >= _MIN_FRAMES_PER_CAMERA
    }


def range_for(values: Objects, shared: PixelRanges) -> Range:
    """Choose the pixel values that become black and white for one image.

    That is its camera's range if the image fits it, so that a dark frame stays dark. Otherwise it is a usual sensor
    range, such as 12 bits, or failing that the image's own extremes.
    """
    low, high = _extremes(values)
    known = shared.get(camera_of(values))
    if known and _contains(known, low, high, 0.5):
        return known
    is_float = values.dtype.kind == "f"
    whites = (1, *_SENSOR_WHITES) if is_float else _SENSOR_WHITES
    white = next((white for white in whites if _contains((0, white), low, high, _OVERSHOOT)), None)
    min_levels = _MIN_FLOAT_LEVELS if is_float else _MIN_INTEGER_LEVELS
    if white and (0 <= low == high or 255 * (high - max(low, 0)) / white >= min_levels):
        return 0, white
    # Rounded outward, so that frames with similar values get the same range.
    step = 2.0 ** math.floor(math.log2((high - low) / 8)) if high > low else 1
    return math.floor(low / step) * step, max(math.ceil(high / step), math.floor(low / step) + 1) * step


def _contains(bounds: Range, low: float, high: float, overshoot: float) -> bool:
    margin = overshoot * (bounds[1] - bounds[0])
    return bounds[0] - margin <= low and high <= bounds[1] + margin


def _extremes(values: Objects) -> Range:
    """Find the lowest and highest values, ignoring hot and dead pixels and lines, and fill values such as -9999."""
    darkest, brightest = values, values
    if min(values.shape[:2]) > 1:
        corners = values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]
        darkest, brightest = (reduce(pick, corners) for pick in (np.minimum, np.maximum))
    ignored = min(_IGNORED_EXTREMES, darkest.size // 1000)
    low = float(np.partition(brightest, ignored, axis=None)[ignored])
    high = float(np.partition(darkest, -1 - ignored, axis=None)[-1 - ignored])
    if high <= low:  # flat, or nothing but fine detail
        return float(values.min()), float(values.max())
    if low < 0 and 0 < high - (next_lowest := float(values[values > low].min())) < (next_lowest - low) / 2:
        return next_lowest, high
    return low, high


def to_eight_bits(values: Objects, bounds: Range) -> Objects:
    """Map the range `bounds` linearly onto 0 to 255, clipping what lies outside it."""
    black, white = bounds
    exact = values.astype(np.float32) if values.itemsize < 4 or not black else values.astype(np.float64)
    return np.rint(((exact - black) * (255 / (white - black))).clip(0, 255)).astype(np.uint8)
