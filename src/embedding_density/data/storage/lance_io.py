"""Reaching a Lance data set on a disk or in an object store, and converting its column of vectors."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ...arrays import Floats
from .paths import PathOrS3
from .s3 import S3Path


def lance_uri(path: PathOrS3) -> str:
    """Spell a path for Lance: absolute, since it takes a relative name with a colon for a URL."""
    return str(path.absolute())


def lance_options(path: PathOrS3, *, uploading: bool = False) -> dict[str, Any]:
    """Give the keyword arguments that Lance needs to reach an object store, or none for a disk."""
    return {"storage_options": path.lance_options(uploading=uploading)} if isinstance(path, S3Path) else {}


def run_transfer[Result](path: PathOrS3, work: Callable[[], Result]) -> Result:
    """Run one of Lance's transfers, however slow the link, unless the store stops answering."""
    return path.run_while_reachable(work) if isinstance(path, S3Path) else work()


def has_commit(path: PathOrS3) -> bool:
    """Tell whether any version has been committed at `path`."""
    versions = path / "_versions"
    return versions.is_dir() and any(file.suffix == ".manifest" for file in versions.iterdir())


def to_column(vectors: Floats) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])


def to_matrix(column: pa.FixedSizeListArray) -> Floats:
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)
