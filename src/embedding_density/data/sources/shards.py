"""Read several tar or Parquet shards as one source."""

import fnmatch
import re

from ... import executor, progress
from ...errors import InputError, preview
from ..items import Items, check_unique, concat_items, printable
from ..storage.paths import PathOrS3
from .parquet import read_parquet
from .webdataset import read_tar

SHARD_SUFFIXES = (".tar", ".parquet")
COMPRESSED_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_MAX_SHARDS = 1_000_000
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(ing|id|idation)?(?![a-z])")


def expand_shard_pattern(pattern: PathOrS3) -> list[str] | None:
    """List the files that `train-*.parquet` or `shard-{000..127}.tar` means. None if it is no such pattern."""
    name = pattern.name
    numbers = _RANGE.search(name)
    if not name.lower().endswith(SHARD_SUFFIXES) or not (numbers or "*" in name) or not pattern.parent.is_dir():
        return None
    present = sorted(file.name for file in pattern.parent.iterdir() if not file.name.startswith("."))
    if not numbers:
        return [file for file in present if fnmatch.fnmatchcase(file, name)]
    wanted = range(int(numbers[1]), int(numbers[2]) + 1)[:_MAX_SHARDS]
    names = [name.replace(numbers[0], str(number).zfill(len(numbers[1])), 1) for number in wanted]
    if missing := sorted(set(names) - set(present)):
        raise InputError(f"{pattern.parent} lacks the shards {preview(missing)}. Copy them there, or change the range.")
    return names


def read_shards(folder: PathOrS3, names: list[str], origin: PathOrS3) -> Items:
    """List the items of all the shards, on the cluster if there is one.

    Each id begins with its shard's name, unless a Parquet file has ids of its own.
    """
    if compressed := [name for name in names if name.lower().endswith(COMPRESSED_SUFFIXES)]:
        raise InputError(f"{folder} has compressed shards ({preview(compressed, 3)}). Decompress them to plain .tar.")
    splits = sorted({found[1] for name in names if (found := _SPLIT.search(name.lower()))})
    if len(splits) > 1 and origin == folder:
        raise InputError(
            f"{folder} holds shards of {preview(splits)}, which look like parts of a data set. "
            f"Name one part's, such as '{folder / f'train*{(folder / names[0]).suffix}'}'."
        )
    tasks = [(folder.absolute() / name, printable(name)) for name in names]
    parts = []
    with progress.track("Listing shards", len(names)) as advance:
        for part in executor.map_tasks(_read_shard, tasks) if len(names) > 1 else map(_read_shard, tasks):
            parts.append(part)
            advance(1)
    if len({part.modality for part in parts}) > 1:
        raise InputError(f"{origin} holds both images and texts. Name the shards of one kind.")
    items = concat_items(parts, origin)
    if not items.ids:
        raise InputError(f"{origin} holds no images. Check the path.")
    check_unique(items.ids, str(origin))
    return items


def _read_shard(task: tuple[PathOrS3, str]) -> Items:
    file, name = task
    return (read_tar if file.suffix.lower() == ".tar" else read_parquet)(file, f"{name}/")
