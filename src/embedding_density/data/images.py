"""One picture gives the same RGB pixels, whatever file it came in."""

import hashlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from ..errors import first_line

MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2 * 1024**3
# Pillow's own limit would refuse a 200-megapixel photo. It raises at twice this setting.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Named one by one, because Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_HEIF_SUFFIXES = {".heic", ".heics", ".heif", ".heifs", ".hif"}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS} | _HEIF_SUFFIXES

# A path, a file's content, or pixels.
type Picture = str | bytes | Image.Image


class Unreadable(Exception):
    """The message is what goes into the item's `problem`."""


def problem_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or first_line(error)


def is_image_file(path: str) -> bool:
    if os.path.splitext(path)[1].lower() in SUFFIXES:
        return True
    try:
        with open(path, "rb") as file:
            return _is_heif(file) or bool(Image.open(file, formats=FORMATS))
    except Exception:  # each format's reader fails in its own way
        return False


def _is_heif(file: IO[bytes]) -> bool:
    file.seek(0)
    header = file.read(12)
    file.seek(0)
    return header[4:8] == b"ftyp" and header[8:] in _HEIF_BRANDS


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    try:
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
    return hashlib.sha256(content).digest()[:16]


def with_pixels(image: Image.Image) -> Image.Image:
    """Pillow opens a file lazily, so a caller's image may turn out to be broken only now."""
    try:
        image.load()
    except Exception as error:  # each format's reader fails in its own way
        raise Unreadable(problem_of(error)) from error
    return image


def picture_digest(picture: Picture) -> bytes:
    if isinstance(picture, Image.Image):
        return digest_of(with_pixels(picture).tobytes())
    if isinstance(picture, bytes):
        return digest_of(picture)
    with open(picture, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:16]


def exact_reduction(size: tuple[int, int], shortest_side: int) -> int:
    """The largest power of two that leaves `shortest_side` and divides both sides. A rest would stretch the picture."""
    times = max(1, min(size) // shortest_side)
    return math.gcd(1 << (times.bit_length() - 1), *size)


def decode(picture: Picture, shortest_side: int | None = None, *, may_stretch: bool = False) -> Image.Image:
    """Upright 8-bit RGB. With `shortest_side`, a JPEG may come smaller, but no smaller than that."""
    try:
        if isinstance(picture, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(picture))
        if isinstance(picture, bytes):
            check_size(len(picture))
            return _decode_file(io.BytesIO(picture), shortest_side, may_stretch)
        _check_file(picture)
        with open(picture, "rb") as file:
            return _decode_file(file, shortest_side, may_stretch)
    except Unreadable:
        raise
    except Image.UnidentifiedImageError as error:
        raise Unreadable("not an image in a known format") from error
    except Exception as error:  # each format's reader fails in its own way
        raise Unreadable(problem_of(error)) from error


@contextmanager
def strict_decoding() -> Iterator[None]:
    """Training scripts often tell Pillow, for the whole process, to fill a truncated image with grey."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _check_file(path: str) -> None:
    size = os.path.getsize(path)
    if not os.path.isfile(path):
        raise Unreadable("not a regular file")
    check_size(size)


def check_size(size: int) -> None:
    if not size:
        raise Unreadable("the file is empty")
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def _decode_file(file: IO[bytes], shortest_side: int | None, may_stretch: bool) -> Image.Image:
    image = _open(file)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(f"{image.width:,} x {image.height:,} pixels; the limit is {MAX_PIXELS:,}")
    # Only for JPEG: HEIF's draft is the file's thumbnail, which is compressed apart and may be stale.
    if shortest_side and isinstance(image, JpegImageFile):
        side = shortest_side if may_stretch else min(image.size) // exact_reduction(image.size, shortest_side)
        image.draft(None, (side, side))
    deep_color = image.mode in ("RGB", "RGBA") and any(";16" in _raw_mode(tile) for tile in image.tile)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if deep_color and image.format in ("PNG", "TIFF"):
        return _to_rgb(_widen_deep_color(image, file))
    return _to_rgb(image)


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _widen_deep_color(high_bytes: Image.Image, file: IO[bytes]) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit color, which is nearly black for a 12-bit camera."""
    pixels = np.array(high_bytes)
    if pixels[..., :3].max() >= 64:
        return high_bytes
    # Read in the other byte order, the same file gives the low bytes.
    low_bytes = Image.open(file, formats=FORMATS)
    for number, tile in enumerate(low_bytes.tile):
        mode = _raw_mode(tile)
        swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
        args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        low_bytes.tile[number] = tile._replace(args=args)
    low = np.asarray(ImageOps.exif_transpose(low_bytes))
    pixels[..., :3] = _to_eight_bits(pixels[..., :3].astype(np.uint16) << 8 | low[..., :3])
    return Image.fromarray(pixels)


def _to_eight_bits(values: Any) -> Any:
    """Scale by the smallest usual sensor depth that holds the brightest value."""
    if not np.isfinite(values).all():
        raise Unreadable("some pixels are NaN or infinite")
    brightest = float(values.max())
    ranges = (1, 255, 1023, 4095, 16383, 65535) if values.dtype.kind == "f" else (255, 1023, 4095, 16383, 65535)
    white = next((limit for limit in ranges if brightest <= limit), brightest)
    return np.rint(values.clip(0).astype(np.float32) * (255 / white)).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        # What lies under a transparent pixel is arbitrary, so show it as a viewer does.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def thumbnail(picture: Picture, side: int) -> bytes:
    """A small JPEG for a page."""
    image = ImageOps.contain(decode(picture, side, may_stretch=True), (side, side))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return encoded.getvalue()
