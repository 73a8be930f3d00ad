"""Read a Hugging Face `Dataset` through its Arrow table, so that it gives the same items as its Parquet file."""

from typing import Any

from ...errors import InputError, preview
from ..contents import Content, Modality, file_at
from ..items import Items, LazyContents, check_unique
from ..tables.read import Table
from .parquet import image_column, image_items, metadata_columns
from .text import from_text_table
from .torch_dataset import from_dataset

_NAME = "The Dataset"


def is_hugging_face(source: Any) -> bool:
    return hasattr(source, "with_format") and hasattr(source, "select_columns")


def from_hugging_face(dataset: Any, expected: Modality | None) -> Items:
    """Read a Dataset's ids and labels, and its texts or, lazily, its undecoded images."""
    if isinstance(dataset, dict):
        raise InputError(f"The input has the splits {preview(dataset)}. Pass one of them.")
    if not hasattr(dataset, "__len__"):
        raise InputError("A streamed Dataset cannot be read twice. Pass its Parquet files, or load it whole.")
    schema = dataset.features.arrow_schema
    column = image_column(schema, _NAME)
    if not len(dataset) or (column is None and "text" not in schema.names):
        return from_dataset(dataset, expected)

    def select(names: list[str]) -> Any:
        return dataset.select_columns(names).with_format("arrow")

    names = metadata_columns(schema, column or "")
    metadata = Table(
        _NAME, (select(names)[:] if names else schema.empty_table().select([])).replace_schema_metadata(schema.metadata)
    )
    if column is None:
        items = from_text_table(metadata)
    else:
        images = select([column])
        items = image_items(
            metadata, LazyContents(len(dataset), lambda row: _cell_content(images[row][column][0].as_py()))
        )
        check_unique(items.ids, _NAME)
    # Numbers that have no names come back as numbers.
    items.integer_labels = not items.class_names and all((label or "0").isdecimal() for label in items.labels or ())
    return items


def _cell_content(cell: Any) -> Content:
    """Get the bytes or the file of one cell of an image column."""
    if not isinstance(cell, dict):
        return cell or b""
    return cell["bytes"] or (file_at(cell["path"]) if cell.get("path") else b"")
