"""Read a table or a data frame that lists images in a `path` column, or holds texts in a `text` column."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...errors import InputError, preview
from ..contents import Modality, content_stamp
from ..images.decode import has_image_suffix
from ..items import Items, check_unique
from ..labels import label_column
from ..storage.paths import PathOrS3
from ..tables.carried import as_carried, carried_columns
from ..tables.read import Table
from .in_memory import from_images
from .listed_files import locate_listed
from .parquet import IMAGE_COLUMNS
from .reviewed import from_reviewed, is_reviewed
from .text import from_text_table, from_texts

_FRAME = "The frame"


def from_table(table: Table, expected: Modality | None, folder: PathOrS3) -> Items:
    """Make items from a table's paths, which count from `folder`, or from its texts."""
    if is_reviewed(table):
        return from_reviewed(table, folder, holds_texts=_holds_texts(table, expected))
    if _holds_texts(table, expected):
        return from_text_table(table)
    if "path" not in table:
        raise InputError(f"{table.path} has no 'path' or 'text' column, only {preview(table.headers, 8)}. Add one.")
    names = table.keys("path")
    check_unique(names, str(table.path))
    origin = None if isinstance(table.path, str) else table.path
    files = locate_listed(names, folder)
    if not any(map(content_stamp, files)):
        raise InputError(
            f"None of the files that {table.path} lists exists, starting with {getattr(files[0], 'file', files[0])!s}. "
            f"Give paths that are absolute, or relative to the {"table's" if origin else 'working'} folder."
        )
    return table.as_items(names, ["path"], contents=files, origin=origin)


def _holds_texts(table: Table, expected: Modality | None) -> bool:
    """Tell whether a table's items are its texts. If it has paths too, the index or their suffixes settle that."""
    if "text" not in table or "path" not in table:
        return "text" in table
    if expected:
        return expected == "text"
    return not any(has_image_suffix((name or "").strip()) for name in table.as_written("path"))


def is_frame_source(source: Any, names: list[Any]) -> bool:
    """Tell a frame of paths, images or texts, which has these column `names`, from one of embeddings."""
    return isinstance(source, Mapping) or any(str(name).lower() in ("path", "text", *IMAGE_COLUMNS) for name in names)


def from_frame(frame: Any, expected: Modality | None) -> Items:
    """Make items from a pandas or polars frame, an Arrow table or a dictionary of lists."""
    frame = frame.to_pydict() if hasattr(frame, "to_pydict") else frame
    columns = {str(name): frame[name] for name in getattr(frame, "columns", frame)}
    columns = {name: [cells] if isinstance(cells, str) else list(cells) for name, cells in columns.items()}
    if len(lengths := set(map(len, columns.values()))) != 1 or lengths == {0}:
        raise InputError("The input is empty, or its columns differ in length. Give one value in each for every item.")
    by_lower = {name.lower(): name for name in columns}
    images, label = next((by_lower[name] for name in IMAGE_COLUMNS if name in by_lower), None), label_column(columns)
    keys = [key for key in ("path", "text") if key in by_lower]
    listing = Table(_FRAME, pa.table({key: as_carried(columns[by_lower[key]]) for key in keys}))
    is_text = _holds_texts(listing, expected) and not (images and expected != "text")
    if "path" in listing and not is_text:
        items, read = from_table(listing, "image", Path()), ["path"]
    elif images and not is_text:
        items, read = from_images(columns[images]), [images.lower(), "id"]
    elif "text" in by_lower:
        items, read = from_texts(columns[by_lower["text"]]), ["text", "id"]
    else:
        raise InputError(f"The input has no 'path', 'image' or 'text' column, only {preview(columns)}. Add one.")
    beside = label, by_lower.get("id") if "id" in read else None, by_lower.get("group")
    items.given(*(None if name is None else columns[name] for name in beside))
    others = [name for name in columns if name.strip() and name != label and name.lower() not in (*read, "group")]
    items.other_columns, items.carried = others, carried_columns({name: columns[name] for name in others})
    return items
