"""One picture gives the same RGB pixels, whatever file it came in."""

import hashlib
import io
import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from ...arrays import Objects
from ...errors import first_line
from .bit_depth import PixelRanges, Range, camera_of, range_for, to_eight_bits
from .metadata import upright, without_metadata
from .pillow_settings import MAX_PIXELS, large_images, strict_decoding

MAX_FILE_BYTES = 2 * 1024**3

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
            return _is_heif(file) or bool(_open(file))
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
    return hashlib.sha256(content).digest()[:16]


def with_pixels(image: Image.Image) -> Image.Image:
    """Pillow opens a file lazily, so a caller's image may turn out to be broken only now."""
    with _reading():
        image.load()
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


def decode(
    picture: Picture, shortest_side: int | None = None, ranges: PixelRanges | None = None, *, may_stretch: bool = False
) -> Image.Image:
    """Give upright 8-bit RGB. With `shortest_side`, a JPEG may come smaller, but no smaller than that."""
    with _reading():
        image, deep = _load(picture, shortest_side, may_stretch)
        if deep is not None:
            image = _with_eight_bits(image, deep, ranges or {})
        if image.has_transparency_data:
            # What lies under a transparent pixel is arbitrary, so show it as a viewer does.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        # A copy of the caller's own, which a model's function might change.
        return image if image.mode == "RGB" and image is not picture else image.convert("RGB")


def own_range(picture: Picture) -> tuple[str, Range] | None:
    """The camera and the range of a picture that has more than 8 bits a value. Of others, the header is read."""
    with _reading(), _as_file(picture) as file:
        header = _open(file) if file else picture
        deep = _load(picture, None, False)[1] if isinstance(header, Image.Image) and _is_deep(header) else None
        return None if deep is None else (camera_of(deep), range_for(deep, {}))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with strict_decoding():
            yield
    except Unreadable:
        raise
    except Image.UnidentifiedImageError as error:
        raise Unreadable("not an image in a known format") from error
    except Exception as error:  # each format's reader fails in its own way
        raise Unreadable(problem_of(error)) from error


def _as_file(picture: Picture) -> AbstractContextManager[IO[bytes] | None]:
    if isinstance(picture, Image.Image):
        return nullcontext()
    if isinstance(picture, bytes):
        check_size(len(picture))
        return io.BytesIO(picture)
    _check_file(picture)
    return open(picture, "rb")


def _load(picture: Picture, shortest_side: int | None, may_stretch: bool) -> tuple[Image.Image, Objects | None]:
    """Give the upright image and, if they have more than 8 bits, its values."""
    if isinstance(picture, Image.Image):
        return _with_values(picture, None)
    with _as_file(picture) as file:
        assert file is not None
        try:
            return _load_file(file, b"", shortest_side, may_stretch)
        except Unreadable, MemoryError:
            raise
        except Exception:  # the fault may lie only in the metadata
            file.seek(0)
            bare, exif = without_metadata(content := file.read())
            if bare == content:
                raise
    return _load_file(io.BytesIO(bare), exif, shortest_side, may_stretch)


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


def _load_file(
    file: IO[bytes], exif: bytes, shortest_side: int | None, may_stretch: bool
) -> tuple[Image.Image, Objects | None]:
    image = _open(file)
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise Unreadable(f"{image.width:,} x {image.height:,} pixels; the limit is {MAX_PIXELS:,}")
    image.info |= {"exif": exif} if exif else {}
    # Only for JPEG: HEIF's draft is the file's thumbnail, which is compressed apart and may be stale.
    if shortest_side and isinstance(image, JpegImageFile):
        side = shortest_side if may_stretch else min(image.size) // exact_reduction(image.size, shortest_side)
        image.draft(None, (side, side))
    with large_images() if pixels > (large_images.hosts_value or pixels) else nullcontext():
        low_bytes = _low_bytes(file, image) if _has_deep_color(image) else None
        return _with_values(image, low_bytes)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or _has_deep_color(image)


def _has_deep_color(image: Image.Image) -> bool:
    is_color = image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF")
    return is_color and any(";16" in _raw_mode(tile) for tile in getattr(image, "tile", ()))


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _low_bytes(file: IO[bytes], high_bytes: Image.Image) -> Objects:
    """Pillow keeps only the high byte of 16-bit color. Read in the other byte order, the file gives the low ones."""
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
    return np.asarray(upright(image))[..., [1, 1, 1] if is_grey else [0, 1, 2]]


def _with_values(stored: Image.Image, low_bytes: Objects | None) -> tuple[Image.Image, Objects | None]:
    stored.load()
    image = upright(stored)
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
    bounds = range_for(values, ranges)
    if values.ndim == 2:
        grey = to_eight_bits(values, bounds)
        return Image.fromarray(255 - grey if image.info["white_is_zero"] else grey)
    if bounds == (0, 65535):
        return image  # its high bytes
    pixels = np.array(image)
    pixels[..., :3] = to_eight_bits(values, bounds)
    return Image.fromarray(pixels)


def thumbnail(picture: Picture, side: int) -> bytes:
    """A small JPEG for a page."""
    image = ImageOps.contain(decode(picture, side, may_stretch=True), (side, side))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return encoded.getvalue()
