"""Treat local paths and s3:// addresses alike: parse them, and get a file's size and modification time."""

import os
import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from .s3 import S3Path

type PathOrS3 = Path | S3Path
# One slash, too: that is what pathlib leaves of a URL.
_S3 = re.compile(r"s3://?(.*?)/*", re.IGNORECASE | re.DOTALL)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | S3Path)


def is_url(value: Any) -> bool:
    return _S3.match(str(value)) is not None


def locate(value: Any) -> PathOrS3:
    """Parse a path or an s3:// address, without touching the disk or the network."""
    if isinstance(value, S3Path):
        return value
    found = _S3.fullmatch(os.fspath(value))
    if not found:
        return Path(value)
    # The message leaves the URL out, since it may hold a secret.
    if not re.fullmatch(r"[\w.-]+", found[1].partition("/")[0]) or "//" in found[1]:
        raise InputError("An S3 address must be like s3://BUCKET/KEY. Credentials go into the environment.")
    return S3Path(found[1])


def size_of(file: PathOrS3) -> int:
    return int(file.info().size or 0) if isinstance(file, S3Path) else file.stat().st_size


def stamp_of(file: PathOrS3 | str) -> str | None:
    """Get a file's size and modification time as one string, to notice a change without reading it.

    The result is None if there is no such file.
    """
    if isinstance(file, S3Path):
        return listed_stamp(file.info())
    try:
        status = os.stat(file)
    except OSError, ValueError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def listed_stamp(info: Any) -> str | None:
    """Compute `stamp_of` from Arrow's `FileInfo`, without a further request."""
    return f"{info.size} {info.mtime_ns}" if info.is_file else None
