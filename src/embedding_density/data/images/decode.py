"""Decode and hash images, so that an image gives the same RGB pixels whatever format it came in.

These pixels and digests determine an index's vectors and fingerprint, so a change here affects stored indexes.
"""

import hashlib
import io
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from ...arrays import Objects
from ...errors import first_line
from .bit_depth import PixelRanges, Range, camera_of, range_for, to_eight_bits
from .metadata import apply_orientation, orientation_of, strip_metadata
from .pillow_settings import MAX_PIXELS, large_images, strict_decoding

MAX_FILE_BYTES = 2 * 1024**3
THUMBNAIL_SIDE = 128

# Named one by one, because Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_HEIF_SUFFIXES = {".heic", ".heics", ".heif", ".heifs", ".hif"}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
IMAGE_SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS} | _HEIF_SUFFIXES

# An image as a file's path, as a file's bytes, or as pixels.
type ImageLike = str | bytes | Image.Image


class Unreadable(Exception):
    """One item cannot be read. The message goes into its `problem` column, and the work goes on."""


def describe_error(error: Exception) -> str:
    """Describe an error in a few words, for an item's `problem` column."""
    return getattr(error, "strerror", None) or first_line(error)


def image_suffix(path: str) -> str:
    """Give a path's suffix in lower case if it is an image's, and otherwise nothing."""
    return suffix if (suffix := os.path.splitext(path)[1].lower()) in IMAGE_SUFFIXES else ""


def has_image_suffix(path: str) -> bool:
    return bool(image_suffix(path))


def is_image_file(path: str) -> bool:
    """Tell whether a local file is an image, by its suffix or else by its header."""
    if has_image_suffix(path):
        return True
    try:
        with open(path, "rb") as file:
            return _is_heif(file) or bool(_open(file))
    except Exception:  # each format's reader fails in its own way
        return False


def _is_heif(file: IO[bytes]) -> bool:
    file.seek(0)
    header = file.read(12)
    file.seek(0)
    return header[4:8] == b"ftyp" and header[8:] in _HEIF_BRANDS


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header, accepting only the supported formats."""
    try:
        return Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        with large_images():
            return Image.open(file, formats=FORMATS)
    except Image.UnidentifiedImageError:
        if not _is_heif(file):
            raise
    try:
        from pillow_heif import HeifImageFile  # only now, so that those who may not ship it can remove it
    except ImportError:
        raise Unreadable("a HEIF file needs pillow-heif: pip install pillow-heif") from None
    return HeifImageFile(file)


def digest_of(content: Any) -> bytes:
    """Hash bytes or a buffer to the 16-byte digest that an index stores."""
    return hashlib.sha256(content).digest()[:16]


def load_pixels(image: Image.Image) -> Image.Image:
    """Load a caller's PIL image, or raise `Unreadable`. Pillow opens files lazily, so damage shows only now."""
    with _translate_errors():
        image.load()
    return image


def image_digest(original: ImageLike) -> bytes:
    """Hash an image's file, or its pixels if it is a PIL image."""
    if isinstance(original, Image.Image):
        return digest_of(load_pixels(original).tobytes())
    if isinstance(original, bytes):
        return digest_of(original)
    with open(original, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:16]


def exact_reduction(size: tuple[int, int], shortest_side: int) -> int:
    """Find the largest power of two by which an image can shrink and keep `shortest_side`.

    It must divide both sides, since a remainder would stretch the image.
    """
    times = max(1, min(size) // shortest_side)
    return math.gcd(1 << (times.bit_length() - 1), *size)


def decode(
    original: ImageLike,
    shortest_side: int | None = None,
    ranges: PixelRanges | None = None,
    *,
    may_stretch: bool = False,
) -> Image.Image:
    """Decode an image to upright 8-bit RGB, or raise `Unreadable`.

    With `shortest_side`, a JPEG may be decoded smaller, which is faster, but not below that size. `may_stretch` allows
    that even where the sides do not divide evenly. `ranges` are the cameras' pixel ranges, for high bit depths.
    """
    with _translate_errors():
        image, deep = _load(original, shortest_side, may_stretch)
        if deep is not None:
            image = _with_eight_bits(image, deep, ranges or {})
        if image.has_transparency_data:
            # What lies under a transparent pixel is arbitrary, so show it as a viewer does.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        # The caller's own image is copied, since a model's function might change it.
        return image if image.mode == "RGB" and image is not original else image.convert("RGB")


def is_altered_by_decoding(original: object) -> bool:
    """Tell from its header whether an image is rotated, transparent or deep, which loaders treat differently."""

    def is_altered(image: Image.Image) -> bool:
        # Pillow would decode a whole PNG to look for EXIF at its end.
        is_turned = "exif" in image.info and orientation_of(image) is not None
        return is_turned or image.has_transparency_data or _is_deep(image)

    if isinstance(original, str | bytes):
        with suppress(Unreadable), _translate_errors(), _as_file(original) as file:
            return is_altered(_open(file))
    return isinstance(original, Image.Image) and is_altered(original)


def image_range(original: ImageLike) -> tuple[str, Range] | None:
    """Find the camera and pixel range of a high-bit-depth image. Others give None, and only their header is read."""
    with _translate_errors():
        if isinstance(original, Image.Image):
            is_deep = _is_deep(original)
        else:
            with _as_file(original) as file:
                is_deep = _is_deep(_open(file))
        deep = _load(original, None, False)[1] if is_deep else None
        return None if deep is None else (camera_of(deep), range_for(deep, {}))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn any failure to decode, a truncated file included, into `Unreadable`."""
    try:
        with strict_decoding():
            yield
    except Unreadable:
        raise
    except Image.UnidentifiedImageError as error:
        raise Unreadable("not an image in a known format") from error
    except Exception as error:  # each format's reader fails in its own way
        raise Unreadable(describe_error(error)) from error


def _as_file(original: str | bytes) -> IO[bytes]:
    """Open a path or a file's bytes for reading, after checking the size."""
    if isinstance(original, bytes):
        check_size(len(original))
        return io.BytesIO(original)
    size = os.path.getsize(original)
    if not os.path.isfile(original):
        raise Unreadable("not a regular file")
    check_size(size)
    return open(original, "rb")


def _load(original: ImageLike, shortest_side: int | None, may_stretch: bool) -> tuple[Image.Image, Objects | None]:
    """Load the upright image and, if they have more than 8 bits, its values.

    A file that fails is tried once more without its metadata.
    """
    if isinstance(original, Image.Image):
        return _load_values(original, None)
    with _as_file(original) as file:
        try:
            return _load_file(file, b"", shortest_side, may_stretch)
        except Unreadable, MemoryError:
            raise
        except Exception:  # the fault may lie only in the metadata
            file.seek(0)
            bare, exif = strip_metadata(content := file.read())
            if bare == content:
                raise
    return _load_file(io.BytesIO(bare), exif, shortest_side, may_stretch)


def check_size(size: int) -> None:
    """Raise `Unreadable` for a file of `size` bytes that is empty or too large."""
    if not size:
        raise Unreadable("the file is empty")
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def _load_file(
    file: IO[bytes], exif: bytes, shortest_side: int | None, may_stretch: bool
) -> tuple[Image.Image, Objects | None]:
    """Load an open file as `_load` does, within the pixel limit. `exif` restores a stripped EXIF block."""
    image = _open(file)
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise Unreadable(f"{image.width:,} x {image.height:,} pixels; the limit is {MAX_PIXELS:,}")
    image.info |= {"exif": exif} if exif else {}
    # Only for JPEG: HEIF's draft is the file's thumbnail, which is compressed apart and may be stale.
    if shortest_side and isinstance(image, JpegImageFile):
        side = shortest_side if may_stretch else min(image.size) // exact_reduction(image.size, shortest_side)
        image.draft(None, (side, side))
    with large_images() if pixels > (large_images.host_value or pixels) else nullcontext():
        low_bytes = _low_bytes(file, image) if _has_deep_color(image) else None
        return _load_values(image, low_bytes)


def _is_deep(image: Image.Image) -> bool:
    """Tell from the header whether an image has more than 8 bits per value."""
    return image.mode.startswith(("I", "F")) or _has_deep_color(image)


def _has_deep_color(image: Image.Image) -> bool:
    is_color = image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF")
    return is_color and any(";16" in _raw_mode(tile) for tile in getattr(image, "tile", ()))


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _low_bytes(file: IO[bytes], high_bytes: Image.Image) -> Objects:
    """Read the low bytes of a 16-bit color image, of which Pillow keeps only the high ones.

    The file gives them when it is decoded in the other byte order.
    """
    image = _open(file)
    image.info = dict(high_bytes.info)
    # Grey with alpha has no other byte order, but its four bytes can be read as they lie.
    is_grey = _raw_mode(image.tile[0]).startswith("LA")
    for number, tile in enumerate(image.tile):
        mode = _raw_mode(tile)
        is_big_endian = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
        swapped = "RGBA" if is_grey else mode[:-1] + ("L" if is_big_endian else "B")
        args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        image.tile[number] = tile._replace(args=args)
    image.load()
    return np.asarray(apply_orientation(image))[..., [1, 1, 1] if is_grey else [0, 1, 2]]


def _load_values(stored: Image.Image, low_bytes: Objects | None) -> tuple[Image.Image, Objects | None]:
    """Load the pixels and turn them upright. Also give their values, if those have more than 8 bits."""
    stored.load()
    image = apply_orientation(stored)
    if low_bytes is not None:
        return image, np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes
    if not image.mode.startswith(("I", "F")):
        return image, None
    if not np.isfinite(values := np.asarray(image)).all():
        raise Unreadable("some pixels are NaN or infinite")
    # Pillow heeds this tag only up to 8 bits.
    image.info["white_is_zero"] = getattr(stored, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == 0
    return image, values


def _with_eight_bits(image: Image.Image, values: Objects, ranges: PixelRanges) -> Image.Image:
    """Build the 8-bit image from a high-bit-depth image's values."""
    bounds = range_for(values, ranges)
    if values.ndim == 2:
        grey = to_eight_bits(values, bounds)
        return Image.fromarray(255 - grey if image.info["white_is_zero"] else grey)
    if bounds == (0, 65535):
        return image  # its high bytes
    pixels = np.array(image)
    pixels[..., :3] = to_eight_bits(values, bounds)
    return Image.fromarray(pixels)


class Thumbnail(bytes):
    """A small JPEG that `thumbnail` made, and that is shown as it is."""


def thumbnail(original: ImageLike, side: int = THUMBNAIL_SIDE) -> Thumbnail:
    """Encode an image as a JPEG that fits a square of this side, for a report or a page."""
    if isinstance(original, Thumbnail):
        return original
    image = decode(original, side, may_stretch=True)
    # A browser enlarges as well as we would, and a small image is cheaper to send.
    side = min(side, max(*image.size, THUMBNAIL_SIDE))
    encoded = io.BytesIO()
    ImageOps.contain(image, (side, side)).save(encoded, "JPEG", quality=80)
    return Thumbnail(encoded.getvalue())
