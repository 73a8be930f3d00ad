"""A Parquet file of images or texts, as Hugging Face data sets have them."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as parquet

from ..errors import InputError, some
from .items import Items
from .packed import Packed, shard_fault
from .places import Place, stamp_of
from .tables import Table, read_table
from .texts import from_text_table

_SMALL_COLUMNS = ("id", "label", "labels")


def holds_images(file: Place) -> bool:
    with _reading(file) as reader:
        return _image_column(reader.schema_arrow, file) is not None


def read_parquet(file: Place, prefix: str) -> Items:
    """The ids are its `id` column's, or row numbers after `prefix`."""
    stamp = stamp_of(file)
    with _reading(file) as reader:
        column = _image_column(reader.schema_arrow, file)
        if column is None:
            return from_text_table(read_table(file, key=("text",)), prefix)
        small = [name for name in reader.schema_arrow.names if name.lower() in _SMALL_COLUMNS]
        table = Table(file, reader.read(small, use_threads=False))
        sizes = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]
    contents = [Packed(file, (column, group, row), stamp) for group, size in enumerate(sizes) for row in range(size)]
    return Items(ids=table.ids(len(contents), prefix), labels=table.labels(), contents=contents)


@contextmanager
def _reading(file: Place) -> Iterator[parquet.ParquetFile]:
    try:
        with file.open("rb") as opened:
            yield parquet.ParquetFile(opened)
    except (pa.ArrowException, OSError) as error:
        raise shard_fault(file, error) from error


def _image_column(schema: pa.Schema, file: Place) -> str | None:
    columns = {}
    for field in schema:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            columns[field.name.lower()] = f"{field.name}.bytes"
        elif field.type in (pa.binary(), pa.large_binary()) and field.name.lower() in ("image", "img"):
            columns[field.name.lower()] = field.name
    if len(columns) > 1 and "image" not in columns:
        raise InputError(f"{file} has images in {some(columns)}. Name the column to read 'image'.")
    return columns.get("image") or next(iter(columns.values()), None)
