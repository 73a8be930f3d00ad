"""Image files that are not on the local disk by themselves: objects in a store, and the parts of a shard."""

import functools
import json
import threading
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from ...errors import InputError, first_line
from ..images.decode import check_size
from .paths import PathOrS3
from .s3 import Url

_reading_a_group = threading.Lock()


@dataclass(frozen=True, slots=True)
class BlobRef:
    """`part` is empty for a whole object, (offset, size) in a tar file, or (column, row group, row) in Parquet."""

    file: PathOrS3
    part: tuple[Any, ...] = ()
    stamp: str | None = field(default=None, compare=False)

    def read(self) -> bytes:
        match self.part:
            case (column, group, row):
                with _reading_a_group:
                    return _row_group(self.file, self.stamp, column, group)[row].as_py() or b""
            case (offset, size):
                check_size(size)
                if len(content := self._range(offset, size)) < size:
                    raise InputError(f"The shard {self.file} has been truncated since it was listed. Copy it again.")
                return content
        assert isinstance(self.file, Url)
        with self.file.asking(), self.file.store.open_input_file(self.file.path) as file:
            check_size(file.size())
            return bytes(file.read())

    def _range(self, offset: int, size: int) -> bytes:
        if isinstance(self.file, Url):
            with self.file.asking():
                return bytes(_opened(self.file, self.stamp).read_at(size, offset))
        with self.file.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def address(self) -> str:
        return f"{self.file}\0{json.dumps(self.part)}"


def shard_fault(file: PathOrS3, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError | PermissionError):
        return InputError(f"Cannot open {file}: {error.strerror}. Every machine that works on it must see it there.")
    return InputError(f"The shard {file} is truncated or damaged ({first_line(error)}). Copy it again, or remove it.")


def split_address(address: str) -> tuple[str, tuple[Any, ...] | None]:
    file, _, part = address.partition("\0")
    return file, tuple(json.loads(part)) if part else None


@functools.lru_cache(maxsize=8)
def _opened(file: Url, stamp: str | None) -> Any:
    return file.store.open_input_file(file.path)


@functools.lru_cache(maxsize=3)
def _row_group(file: PathOrS3, stamp: str | None, column: str, group: int) -> pa.ChunkedArray:
    """Parquet reads no less than this, and neighboring items are asked for together."""
    try:
        with file.open("rb") as opened:
            cells = parquet.ParquetFile(opened).read_row_group(group, [column], use_threads=False).flatten()[0]
    except (pa.ArrowException, OSError) as error:
        raise shard_fault(file, error) from error
    return cells
