"""Read a file of reviewed labels as a source. Unlike in other tables, its ids and its paths may repeat."""

from collections import Counter

from ..content_columns import has_changed
from ..contents import Broken, Content, Text
from ..items import Items
from ..storage.paths import PathOrS3
from ..tables.read import Table
from .listed_files import locate_listed


def is_reviewed(table: Table) -> bool:
    return "selection" in table and "digest" in table


def from_reviewed(table: Table, folder: PathOrS3) -> Items:
    """Make items from a labels file in `folder`. An image that was replaced since its review is unreadable."""
    seen, ids = Counter[str](), []
    for name in table.keys("id"):
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    origin = None if isinstance(table.path, str) else table.path
    if "text" in table:
        texts = [Text(text or "") for text in table.as_written("text")]
        return table.as_items(ids, ["id", "text"], contents=texts, modality="text", origin=origin)
    files = locate_listed([name or "" for name in table.as_written("path")], folder)
    contents: list[Content] = [
        Broken("the file has changed since it was labeled") if has_changed(file, digest) else file
        for file, digest in zip(files, table.text("digest"), strict=True)
    ]
    return table.as_items(ids, ["id", "path"], contents=contents, origin=origin)
