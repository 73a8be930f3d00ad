"""The columns by which a table names its items' contents: `path` or `text`, and `digest`."""

import os
import re
from collections.abc import Sequence

from .contents import Content, Text, content_digest, file_at, storable_text
from .items import printable
from .storage.blob_ref import BlobRef
from .storage.paths import is_url, locate

# A digest's first letter says what was hashed, and keeps it text in spreadsheets.
OF_CONTENT, OF_VECTOR, OF_NAME = "c", "v", "n"
# A shard's item is FILE#OFFSET:SIZE in a tar file, and FILE#COLUMN:GROUP:ROW in Parquet.
_IN_SHARD = re.compile(r"(.+\.(?:tar|parquet))#(?:(.+):)?(\d+):(\d+)", re.IGNORECASE | re.DOTALL)


def content_column(contents: Sequence[Content | None] | None, modality: str) -> str | None:
    """Name the column that can hold these contents: "text", "path", or None for images in memory."""
    if not isinstance(contents, list):  # a Dataset would decode each
        return None
    if modality == "text":
        return "text"
    return "path" if any(isinstance(content, str | BlobRef) for content in contents) else None


def to_cell(content: Content | None) -> str | None:
    """Write a text as it is, and an image as where it lies."""
    if isinstance(content, Text):
        return storable_text(content)
    if isinstance(content, BlobRef):
        place = f"#{':'.join(map(str, content.part))}" if content.part else ""
        content = f"{content.file.absolute()}{place}"
    return printable(content) if isinstance(content, str) else None


def from_path_cell(cell: str, folder: str) -> str | BlobRef:
    """Refer to the image that `to_cell` named. A relative path counts from `folder`."""
    path = cell if is_url(cell) else os.path.join(folder, cell)
    if found := _IN_SHARD.fullmatch(path):
        file, column, *numbers = found.groups()
        return BlobRef(locate(file), (*filter(None, [column]), *map(int, numbers)))
    return file_at(path)


def has_changed(content: Content, digest: str | None) -> bool:
    """Tell whether an item can be read, and is no longer what a table's `digest` was taken of."""
    if not digest or not digest.startswith(OF_CONTENT):
        return False
    return content_digest(content).hex() not in ("", digest[1:])
