"""Read texts from lists and tables, and tell a list of texts from a list of paths."""

import os
from collections.abc import Sequence
from typing import Any

from ...arrays import is_missing
from ...errors import InputError, preview
from ..contents import Modality, Text
from ..images.decode import has_image_suffix, is_image_file
from ..items import Items, check_unique
from ..storage.paths import is_url
from ..tables.read import Table


def from_text_table(table: Table, prefix: str = "") -> Items:
    """Make items from a table's `text` column, with its ids, labels and groups."""
    texts = table.as_written("text")
    ids = table.ids(len(texts), prefix)
    check_unique(ids, str(table.path))
    contents = [Text(text or "") for text in texts]
    origin = None if isinstance(table.path, str) else table.path
    return table.as_items(ids, ["id", "text"], contents=contents, modality="text", origin=origin)


def from_texts(values: Sequence[Any]) -> Items:
    """Make items from strings or `Text` objects, with positions as ids."""
    return Items(ids=list(map(str, range(len(values)))), contents=list(map(_as_text, values)), modality="text")


def _as_text(value: Any) -> Text:
    if isinstance(value, str):
        return Text(str(value))
    if isinstance(value, Text) and isinstance(value.value, str):
        return value
    if is_missing(value):
        return Text("")
    raise InputError(f"Expected a text, but got a {type(value).__name__}. Give texts alone, or images alone.")


def are_texts(values: Sequence[Any], expected: Modality | None) -> bool:
    """Tell whether a list holds texts rather than paths, and refuse one that seems to hold both.

    `expected` is the index's modality. For an index of texts, the disk is never looked at.
    """
    present = [value for value in values if not is_missing(value)]
    if any(isinstance(value, Text) for value in present):
        return True
    if expected == "text":
        return not present or any(isinstance(value, str) for value in present)
    if not all(isinstance(value, str) for value in present):
        return False
    others = [value for value in present if not _looks_like_a_path(value)]
    if expected == "image":
        return len(others) == len(present) and any(len(value.split()) > 1 for value in others)
    if others and (files := [value for value in present if os.path.isfile(value) and is_image_file(value)]):
        raise InputError(
            f"Cannot tell whether these are paths or texts: {preview(files, 1)} is an image file, and "
            f"{preview(others, 1)} is not. Wrap each in pathlib.Path, or in embedding_density.Text."
        )
    return bool(others)


def _looks_like_a_path(value: str) -> bool:
    return has_image_suffix(value) or is_url(value) or os.path.exists(value)
