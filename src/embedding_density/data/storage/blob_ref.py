"""Refer to, and read, images that are not local files of their own: S3 objects, and parts of a shard."""

import functools
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as parquet

from ...errors import InputError, first_line
from ..images.decode import check_size
from .paths import PathOrS3
from .s3 import S3Path

_row_group_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class BlobRef:
    """The location of an image's bytes.

    Attributes:
        file: The S3 object or the shard.
        part: Empty for a whole object, (offset, size) in a tar file, or (column, row group, row) in Parquet.
        stamp: The file's size and modification time when it was listed.
    """

    file: PathOrS3
    part: tuple[Any, ...] = ()
    stamp: str | None = field(default=None, compare=False)

    def read(self) -> bytes:
        """Read the image's bytes."""
        match self.part:
            case (column, group, row):
                with _row_group_lock:
                    return _read_row_group(self.file, self.stamp, column, group)[row].as_py() or b""
            case (offset, size):
                check_size(size)
                if len(content := self._read_range(offset, size)) < size:
                    raise InputError(f"The shard {self.file} has been truncated since it was listed. Copy it again.")
                return content
        with self.file.open("rb") as file:
            check_size(file.seek(0, os.SEEK_END))
            file.seek(0)
            return file.read()

    def _read_range(self, offset: int, size: int) -> bytes:
        if isinstance(self.file, S3Path):
            with self.file.translate_errors():
                return bytes(_open_object(self.file, self.stamp).read_at(size, offset))
        with self.file.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def address(self) -> str:
        """Encode the location as the string that an index stores."""
        return f"{self.file}\0{json.dumps(self.part)}"


@contextmanager
def open_shard(file: PathOrS3, *format_errors: type[Exception]) -> Iterator[IO[bytes]]:
    """Open a shard, and turn failures inside the `with` block, `format_errors` included, into an `InputError`."""
    try:
        with file.open("rb") as opened:
            yield opened
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"Cannot open {file}: {error.strerror}. Every machine that works on it must see it there."
        ) from error
    except (pa.ArrowException, OSError, *format_errors) as error:
        raise InputError(
            f"The shard {file} is truncated or damaged ({first_line(error)}). Copy it again, or remove it."
        ) from error


def split_address(address: str) -> tuple[str, tuple[Any, ...] | None]:
    """Split a stored address into its file and its part, which is None for a plain path."""
    file, _, part = address.partition("\0")
    return file, tuple(json.loads(part)) if part else None


@functools.lru_cache(maxsize=8)
def _open_object(file: S3Path, stamp: str | None) -> Any:
    """Keep an S3 object open for range reads. `stamp` only makes the cache miss once the object changes."""
    return file.store.open_input_file(file.path)


@functools.lru_cache(maxsize=3)
def _read_row_group(file: PathOrS3, stamp: str | None, column: str, group: int) -> pa.ChunkedArray:
    """Read and cache one column of a row group, since Parquet reads no less and neighbors are read together."""
    with open_shard(file) as opened:
        return parquet.ParquetFile(opened).read_row_group(group, [column], use_threads=False).flatten()[0]
