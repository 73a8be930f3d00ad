"""Fetch, decode and hash an item's content: its image or text, in memory, in a file, in a shard or in S3."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from ..errors import InputError
from .images.bit_depth import PixelRanges, Range
from .images.decode import (
    ImageLike,
    Unreadable,
    check_size,
    decode,
    describe_error,
    digest_of,
    image_digest,
    image_range,
    load_pixels,
)
from .images.pillow_settings import strict_decoding
from .storage.blob_ref import BlobRef, split_address
from .storage.paths import is_url, locate, stamp_of
from .storage.s3 import S3Path, StoreOutageError

type Modality = Literal["image", "text"]
MAX_CHARACTERS = 1_000_000
CHANGED = "the file has changed since it was indexed"


@dataclass(frozen=True, slots=True)
class Text:
    """Marks a string as a text to embed, where it could be taken for a path.

    Attributes:
        value: The text.

    Example:
        >>> Text("see photo.jpg").value
        'see photo.jpg'
    """

    value: str


@dataclass(frozen=True, slots=True)
class Broken:
    """Takes the place of an item's content when its source could not produce it."""

    problem: str


type Content = ImageLike | BlobRef | Text | Broken


def storable_text(text: Text) -> str:
    """Make a text valid Unicode, so that a file can hold it. A lone surrogate becomes a question mark."""
    return text.value.encode(errors="replace").decode()


def file_at(path: str) -> str | BlobRef:
    """Refer to the file at a local path or an s3:// address, without reading it."""
    return BlobRef(locate(path)) if is_url(path) else os.path.abspath(path)


def get_content(contents: Any, position: int) -> Content:
    """Get the content at a position, or `Broken` if there is none. A lazily opened PIL image is loaded now."""
    with strict_decoding():  # a Dataset may decode it now
        content: Content | None = contents[position]
    try:
        if isinstance(content, Image.Image):
            load_pixels(content)
    except Unreadable as error:
        return Broken(str(error))
    return Broken("the index has no image file for this item") if content is None else content


def fetch(content: Content) -> ImageLike | Text:
    """Read the bytes behind a `BlobRef`, and pass other content through. `Broken` content raises `Unreadable`."""
    if isinstance(content, Broken):
        raise Unreadable(content.problem)
    return content.read() if isinstance(content, BlobRef) else content


def to_model_input(
    content: ImageLike | Text, shortest_side: int | None = None, ranges: PixelRanges | None = None
) -> Image.Image | str:
    """Turn fetched content into a model's input: a decoded image or a checked string. Raises `Unreadable`."""
    if not isinstance(content, Text):
        return decode(content, shortest_side, ranges)
    if len(content.value) > MAX_CHARACTERS:
        raise Unreadable(f"the text has {len(content.value):,} characters; the limit is {MAX_CHARACTERS:,}")
    if not content.value.strip():
        raise Unreadable("the text is empty")
    try:
        content.value.encode()
    except UnicodeEncodeError:
        raise Unreadable("the text is not valid Unicode") from None
    return content.value


def content_digest(content: Content | None) -> bytes:
    """Hash an item's file, pixels or text. The digest is empty if the item cannot be read."""
    try:
        if content is None:
            return b""
        fetched = fetch(content)
        return digest_of(storable_text(fetched).encode()) if isinstance(fetched, Text) else image_digest(fetched)
    except OSError, Unreadable:
        return b""


def read_verified(content: Content | None, digest: bytes | None) -> Content | None:
    """Read a file's bytes and check them against its stored digest. A changed or missing file gives `Broken`.

    Content that is no file, or that has no digest, is returned as it is.
    """
    if not isinstance(content, str | BlobRef) or not digest:
        return content
    try:
        if isinstance(content, str):
            check_size(os.path.getsize(content))  # a pipe or a device has none
        found = Path(content).read_bytes() if isinstance(content, str) else content.read()
    except StoreOutageError:
        raise
    except (OSError, Unreadable, InputError) as error:
        return Broken(describe_error(error))
    return found if digest_of(found) == digest else Broken(CHANGED)


def content_range(content: Content) -> tuple[str, Range] | None:
    """Find the camera and pixel range of a high-bit-depth image. Any other item gives None."""
    try:
        fetched = fetch(content)
        return None if isinstance(fetched, Text) else image_range(fetched)
    except OSError, Unreadable:
        return None


def content_stamp(content: Content | None) -> str | None:
    """Get the size and modification time of an item's file, or None if it has no file."""
    if isinstance(content, BlobRef):
        return content.stamp or stamp_of(content.file)
    return stamp_of(content) if isinstance(content, str) else None


def readable_file(content: Content | None) -> str | None:
    """Name the file or S3 object that holds an item, or give None if this machine cannot read it."""
    file = content.file if isinstance(content, BlobRef) else content
    if isinstance(file, S3Path):
        return str(file) if file.exists() else None
    return str(file) if isinstance(file, str | Path) and os.access(file, os.R_OK) else None


def to_address(content: Content | None, root: str) -> bytes | None:
    """Encode where an item's file is, for an index to store. Items in memory give None.

    A file below `root`, which ends in a separator, is stored relative to it.
    """
    address = content.address() if isinstance(content, BlobRef) else content
    return os.fsencode(address.removeprefix(root)) if isinstance(address, str) else None


def from_address(address: bytes, root: str) -> str | BlobRef:
    """Decode a stored address into the item's content: the inverse of `to_address`."""
    name, part = split_address(os.fsdecode(address))
    path = name if is_url(name) else os.path.join(root, name)
    return path if part is None else BlobRef(locate(path), part)
