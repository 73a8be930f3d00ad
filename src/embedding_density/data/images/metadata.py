"""Apply an image's EXIF orientation, and strip damaged metadata that keeps its pixels from being read."""

import re
import struct
import zlib
from contextlib import suppress

from PIL import ExifTags, Image

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_EXIF_ITEM = re.compile(rb"(infe\x02.{7})Exif", re.DOTALL)
# What TIFF 6.0 needs to lay out the pixels, and their orientation.
_TIFF_PIXEL_TAGS = {256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 292, 293, 317, 320, 322, 323, 324, 325}
_TIFF_PIXEL_TAGS |= {338, 339, 347, 529, 530, 531, 532}


def apply_orientation(image: Image.Image) -> Image.Image:
    """Rotate or flip an image as its EXIF orientation says, if that can be read.

    Pillow's `exif_transpose` also rewrites the other tags, which fails on damaged ones.
    """
    turn = orientation_of(image)
    return image if turn is None else image.transpose(turn)


def orientation_of(image: Image.Image) -> Image.Transpose | None:
    """Read the rotation or flip that an image's EXIF asks for, if any."""
    with suppress(Exception):  # its parser fails in many ways
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def strip_metadata(content: bytes) -> tuple[bytes, bytes]:
    """Split a file into what its pixels need and its EXIF block. An unknown format stays as it is."""
    with suppress(struct.error):
        if content.startswith(b"\xff\xd8"):
            return _strip_jpeg(content)
        if content.startswith(b"\x89PNG"):
            return _strip_png(content)
        if content.startswith((b"II*\0", b"MM\0*")):
            return _strip_tiff(content), b""
    if content[4:8] == b"ftyp":
        # AVIF and HEIF keep their orientation apart, and a reader passes over an item of an unknown type.
        return _EXIF_ITEM.sub(rb"\1skip", content), b""
    return content, b""


def _strip_jpeg(content: bytes) -> tuple[bytes, bytes]:
    """Drop a JPEG's application and comment segments, and return the rest with the EXIF block."""
    kept, exif, at = [content[:2]], b"", 2
    while (header := struct.unpack_from(">BBH", content, at))[0] == 0xFF and header[1] != 0xDA:
        segment = content[at : at + 2 + header[2]]
        at += len(segment)
        exif = exif or (segment[4:] if segment[4:].startswith(b"Exif\0\0") else b"")
        is_metadata = 0xE0 <= header[1] <= 0xEF or header[1] == 0xFE
        # Adobe's segment says how the colors are coded.
        if not is_metadata or (segment[4:].startswith(b"Adobe") and header[2] >= 14):
            kept.append(segment)
    return b"".join([*kept, content[at:]]), exif


def _strip_png(content: bytes) -> tuple[bytes, bytes]:
    """Drop a PNG's ancillary chunks, except intact transparency, and return the rest with the EXIF block."""
    kept, exif, at = [content[:8]], b"", 8
    while at < len(content):
        size, kind = struct.unpack_from(">I4s", content, at)
        chunk, at = content[at : at + size + 12], at + size + 12
        exif = chunk[8:-4] if kind == b"eXIf" else exif
        is_sound_transparency = kind == b"tRNS" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        kept += [chunk] if kind[:1].isupper() or is_sound_transparency else []
        if kind == b"IEND":
            break
    return b"".join(kept), exif


def _strip_tiff(content: bytes) -> bytes:
    """Rewrite a TIFF's first directory with only the tags that describe its pixels."""
    order = "<" if content.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", content, 4)
    (size,) = struct.unpack_from(f"{order}H", content, start)
    entries = (content[at : at + 12] for at in range(start + 2, start + 2 + 12 * size, 12))
    kept = [entry for entry in entries if struct.unpack_from(f"{order}H", entry)[0] in _TIFF_PIXEL_TAGS]
    directory = struct.pack(f"{order}H", len(kept)) + b"".join(kept) + bytes(4)
    return content[:start] + directory + content[start + len(directory) :]
