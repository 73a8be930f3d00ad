"""What a model reads of an item: a picture, wherever it is kept, or a text."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from ..errors import InputError
from .images.bit_depth import PixelRanges, Range
from .images.decode import (
    Picture,
    Unreadable,
    check_size,
    decode,
    digest_of,
    own_range,
    picture_digest,
    problem_of,
    with_pixels,
)
from .images.pillow_settings import strict_decoding
from .storage.blob_ref import BlobRef, split_address
from .storage.paths import is_url, locate, stamp_of
from .storage.s3 import StoreOutageError, Url

type Modality = Literal["image", "text"]
MAX_CHARACTERS = 1_000_000
CHANGED = "the file has changed since it was indexed"


@dataclass(frozen=True, slots=True)
class Text:
    """Marks a string as a text to be read, where it could be taken for a path."""

    value: str

    def storable(self) -> str:
        """Half of a surrogate pair, which no file can hold, becomes a question mark."""
        return self.value.encode(errors="replace").decode()


@dataclass(frozen=True, slots=True)
class Broken:
    """Stands for an item that could not even be taken from its source."""

    problem: str


type Content = Picture | BlobRef | Text | Broken


def file_at(path: str) -> str | BlobRef:
    return BlobRef(locate(path)) if is_url(path) else os.path.abspath(path)


def take(contents: Any, position: int) -> Content:
    """With its pixels read, if it is an image that PIL has only opened."""
    with strict_decoding():  # a Dataset may decode it now
        content: Content | None = contents[position]
    try:
        if isinstance(content, Image.Image):
            with_pixels(content)
    except Unreadable as error:
        return Broken(str(error))
    return Broken("the index has no image file for this item") if content is None else content


def fetch(content: Content) -> Picture | Text:
    if isinstance(content, Broken):
        raise Unreadable(content.problem)
    return content.read() if isinstance(content, BlobRef) else content


def unpack(
    content: Picture | Text, shortest_side: int | None = None, ranges: PixelRanges | None = None
) -> Image.Image | str:
    """As a model takes it: a decoded image, or a string. Raises `Unreadable`."""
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
    """Empty for what cannot be read."""
    try:
        fetched = None if content is None else fetch(content)
        if isinstance(fetched, Text):
            return digest_of(fetched.storable().encode())
        return b"" if fetched is None else picture_digest(fetched)
    except OSError, Unreadable:
        return b""


def verified(content: Content | None, digest: bytes | None) -> Content | None:
    """A file's bytes, read once, unless they are no longer those with this digest."""
    if not isinstance(content, str | BlobRef) or not digest:
        return content
    try:
        if isinstance(content, str):
            check_size(os.path.getsize(content))  # a pipe or a device has none
        found = Path(content).read_bytes() if isinstance(content, str) else content.read()
    except StoreOutageError:
        raise
    except (OSError, Unreadable, InputError) as error:
        return Broken(problem_of(error))
    return found if digest_of(found) == digest else Broken(CHANGED)


def content_range(content: Content) -> tuple[str, Range] | None:
    """The camera and the range of a readable picture that has more than 8 bits a value."""
    try:
        fetched = fetch(content)
        return None if isinstance(fetched, Text) else own_range(fetched)
    except OSError, Unreadable:
        return None


def content_stamp(content: Content | None) -> str | None:
    if isinstance(content, BlobRef):
        return content.stamp or stamp_of(content.file)
    return stamp_of(content) if isinstance(content, str) else None


def readable_file(content: Content | None) -> str | None:
    """The file or object that holds it, if this machine can read that."""
    file = content.file if isinstance(content, BlobRef) else content
    if isinstance(file, Url):
        return str(file) if file.exists() else None
    return str(file) if isinstance(file, str | Path) and os.access(file, os.R_OK) else None


def to_address(content: Content | None, root: str) -> bytes | None:
    """How an index finds a file again, counted from its source's `root`, which ends in a separator."""
    address = content.address() if isinstance(content, BlobRef) else content
    return os.fsencode(address.removeprefix(root)) if isinstance(address, str) else None


def from_address(address: bytes, root: str) -> str | BlobRef:
    name, part = split_address(os.fsdecode(address))
    path = name if is_url(name) else os.path.join(root, name)
    if part is None:
        return path
    return BlobRef(locate(path), part)
