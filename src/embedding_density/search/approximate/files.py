"""The folder of one snapshot's IVF index: a Lance copy of the vectors with that index, and its settings."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...data.storage.atomic import atomic_write
from ...data.storage.paths import PathOrS3
from ...data.storage.s3 import S3Path
from ...errors import InputError, first_line, write_error_type

VECTORS = "vectors.lance"
_PARENT, _SETTINGS = "approximate", "settings.json"


class Settings(BaseModel, frozen=True):
    """How an IVF index is searched. They are written last, so a folder that has them is finished.

    Attributes:
        id: Of this build. Another build of the same vectors finds slightly other neighbors.
        partitions: The number of clusters that the vectors are divided into.
        probes: How many of those a query looks into.
        margin: How far the quantized distances of one query's candidates may be off from each other.
        recall: The fraction of the true neighbors that are found for base items.
        unfamiliar_recall: The same for points that lie between base items.
    """

    id: str
    partitions: int
    probes: int
    margin: float
    recall: float = 0.0
    unfamiliar_recall: float = 0.0


def folder_in(index: PathOrS3, fingerprint: str) -> PathOrS3:
    return index / _PARENT / fingerprint


def read_settings(folder: PathOrS3) -> Settings | None:
    """Read the settings of a finished folder. Any other gives None."""
    with translate_errors(folder), suppress(FileNotFoundError):
        return Settings.model_validate_json((folder / _SETTINGS).read_bytes())
    return None


def write_settings(folder: PathOrS3, settings: Settings) -> None:
    content = settings.model_dump_json().encode()
    if isinstance(folder, S3Path):
        return (folder / _SETTINGS).write_bytes(content)
    with atomic_write(folder / _SETTINGS) as scratch:
        scratch.write_bytes(content)


def copy_finished(folder: PathOrS3, index: Path) -> None:
    """Copy a finished folder into another index of the same snapshot, unless it is there already."""
    from pyarrow.fs import copy_files

    settings, target = read_settings(folder), index / _PARENT / folder.name
    if settings is None or settings == read_settings(target):
        return
    _erase(target)
    with translate_errors(folder):
        (target / VECTORS).mkdir(parents=True)
        copy_files(_path(folder / VECTORS), _path(target / VECTORS), _filesystem(folder), _filesystem(target))
    write_settings(target, settings)


def erase_others(index: PathOrS3, fingerprints: Collection[str]) -> None:
    """Erase the folders of all snapshots of an index but these."""
    for folder in (index / _PARENT).iterdir() if (index / _PARENT).is_dir() else ():
        if folder.name not in fingerprints:
            _erase(folder)


def _erase(folder: PathOrS3) -> None:
    with translate_errors(folder):
        if folder.is_dir():
            _filesystem(folder).delete_dir(_path(folder))


def _filesystem(path: PathOrS3) -> Any:
    from pyarrow.fs import LocalFileSystem

    return path.store if isinstance(path, S3Path) else LocalFileSystem()


def _path(path: PathOrS3) -> str:
    return path.path if isinstance(path, S3Path) else os.path.abspath(path)


@contextmanager
def translate_errors(folder: PathOrS3) -> Iterator[None]:
    """Turn Lance's and the system's errors into a message about the store, or about this folder."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        if isinstance(folder, S3Path):
            raise folder.failure(error) from None
        raise write_error_type(error)(
            f"Cannot use the approximate search in {folder}: {first_line(error)}. Building it takes space and write "
            "access there. If it is damaged, delete that folder and calibrate again."
        ) from error
