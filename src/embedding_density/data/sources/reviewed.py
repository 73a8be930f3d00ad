"""Read a file of reviewed labels as a source. Unlike in other tables, its paths may repeat."""

from itertools import chain, count

from ..content_columns import has_changed
from ..contents import Broken, Content, Text
from ..items import Items
from ..labels import Label
from ..selection import is_selection
from ..storage.paths import PathOrS3
from ..tables.read import Table
from .listed_files import locate_listed


def is_reviewed(table: Table) -> bool:
    return "selection" in table and "id" in table and is_selection(table.text("selection"))


def distinct_ids(ids: list[str], digests: list[Label]) -> list[str]:
    """Make ids unique. The first of its name stays, and a later one gets the start of its digest."""
    distinct: dict[str, None] = {}
    for name, digest in zip(ids, digests, strict=True):
        marked = f"{name} #{(digest or '')[1:9]}"
        spellings = chain((name, marked), (f"{marked}-{number}" for number in count(len(distinct))))
        distinct[next(each for each in spellings if each not in distinct)] = None
    return list(distinct)


def from_reviewed(table: Table, folder: PathOrS3, *, holds_texts: bool) -> Items:
    """Make items from a labels file in `folder`. An image that was replaced since its review is unreadable."""
    digests: list[Label] = table.text("digest") if "digest" in table else [None] * table.size
    ids = distinct_ids(table.keys("id"), digests)
    origin = None if isinstance(table.path, str) else table.path
    if holds_texts:
        texts = [Text(text or "") for text in table.as_written("text")]
        return table.as_items(ids, ["id", "text"], contents=texts, modality="text", origin=origin)
    names, contents = table.as_written("path"), list[Content]()
    for name, file, digest in zip(names, locate_listed([name or "" for name in names], folder), digests, strict=True):
        if not name:
            contents.append(Broken("its row has no path"))
        else:
            contents.append(Broken("the file has changed since it was labeled") if has_changed(file, digest) else file)
    return table.as_items(ids, ["id", "path"], contents=contents, origin=origin)
