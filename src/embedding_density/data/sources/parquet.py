"""Read a Parquet file of images or texts, in the layout of Hugging Face data sets."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as parquet

from ...errors import InputError, preview
from ..contents import Content
from ..items import Items
from ..labels import without_minus_one
from ..storage.blob_ref import BlobRef, open_shard
from ..storage.paths import PathOrS3, stamp_of
from ..tables.read import Table, read_table
from .listed_files import locate_listed
from .text import from_text_table

IMAGE_COLUMNS = ("image", "img")
_BINARY = (pa.binary(), pa.large_binary())


def holds_images(file: PathOrS3) -> bool:
    """Tell from its schema whether a Parquet file has an image column."""
    with open_shard(file) as opened:
        return image_column(parquet.ParquetFile(opened).schema_arrow, file) is not None


def read_parquet(file: PathOrS3, prefix: str) -> Items:
    """List a Parquet file's items. Their ids come from its `id` column, or are `prefix` and a row number."""
    with open_shard(file) as opened:
        reader = parquet.ParquetFile(opened)
        schema = reader.schema_arrow
        column = image_column(schema, file)
        if column is None:
            return from_text_table(read_table(file, key=("text",)), prefix)
        metadata = Table(file, reader.read(metadata_columns(schema, column), use_threads=False))
        contents = _list_images(file, reader, column)
    return image_items(metadata, contents, prefix)


def metadata_columns(schema: pa.Schema, images: str) -> list[str]:
    """Name the columns that may hold ids, labels or groups, and are cheap to read."""
    return [
        field.name
        for field in schema
        if field.name != images
        and (field.name.lower() in ("label", "labels") or not (pa.types.is_nested(field.type) or field.type in _BINARY))
    ]


def image_items(metadata: Table, contents: Sequence[Content | None], prefix: str = "") -> Items:
    """Make items from a table of ids and labels, and the images of its rows."""
    items = metadata.as_items(metadata.ids(len(contents), prefix), ["id"], contents=contents)
    items.labels = items.labels if items.class_names else items.labels and without_minus_one(items.labels)
    return items


def _list_images(file: PathOrS3, reader: parquet.ParquetFile, column: str) -> list[Content]:
    """Refer to each row's image by its place in the file, or by its path if the row has no bytes.

    A data set that was made from local files holds only their paths.
    """
    stamp, kind = stamp_of(file), reader.schema_arrow.field(column).type
    leaf = f"{column}.bytes" if pa.types.is_struct(kind) else column
    has_paths = pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
    contents: list[Content] = []
    paths: dict[int, str] = {}
    for number in range(reader.num_row_groups):
        group = reader.metadata.row_group(number)
        chunks = map(group.column, range(group.num_columns))
        statistics = next(chunk.statistics for chunk in chunks if chunk.path_in_schema == leaf)
        if has_paths and not (statistics and statistics.null_count == 0):
            cells = reader.read_row_group(number, [column], use_threads=False).flatten()
            listed = zip(cells[leaf].is_null().to_pylist(), cells[f"{column}.path"].to_pylist(), strict=True)
            paths |= {row: path for row, (is_empty, path) in enumerate(listed, len(contents)) if is_empty and path}
        contents += [BlobRef(file, (leaf, number, row), stamp) for row in range(group.num_rows)]
    for row, found in zip(paths, locate_listed(list(paths.values()), file.parent), strict=True):
        contents[row] = found
    return contents


def image_column(schema: pa.Schema, where: PathOrS3 | str) -> str | None:
    """Find the column that holds images, or None. `where` is what an error calls the table."""
    columns = {
        field.name.lower(): field.name
        for field in schema
        if (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
        or (field.type in _BINARY and field.name.lower() in IMAGE_COLUMNS)
    }
    named = next((columns[name] for name in IMAGE_COLUMNS if name in columns), None)
    if len(columns) > 1 and not named:
        raise InputError(f"{where} has images in {preview(columns)}. Name the column to read 'image'.")
    return named or next(iter(columns.values()), None)
