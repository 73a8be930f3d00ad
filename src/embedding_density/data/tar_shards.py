"""A tar file of images, as WebDataset has them: `KEY.jpg`, with its label in `KEY.cls` or `KEY.json`."""

import json
import posixpath
import tarfile
from itertools import takewhile
from typing import IO

import numpy as np

from .folders import is_hidden, label_by_folder
from .images import SUFFIXES
from .items import Items, Label, as_text, printable
from .packed import Packed, shard_fault
from .places import Place, stamp_of

_LABEL_SUFFIXES = (".cls", ".label", ".json")
_LONGEST_LABEL_FILE = _LONGEST_PADDING = 1 << 20


def read_tar(file: Place, prefix: str) -> Items:
    """In stored order. The ids are the members' names, after `prefix`."""
    stamp = stamp_of(file)
    parts: dict[str, tuple[int, int]] = {}
    stated: dict[str, Label] = {}
    passed_over = 0
    try:
        with file.open("rb") as opened, tarfile.open(fileobj=opened, mode="r:") as archive:
            for member in archive:
                name, suffix = printable(member.name.removeprefix("./")), posixpath.splitext(member.name)[1].lower()
                if member.isdir():
                    continue
                if any(map(is_hidden, name.split("/"))):
                    passed_over += 1
                elif suffix in SUFFIXES:
                    # For a file that is stored twice, tar keeps the content once and a link to it.
                    passed_over += name in parts  # as in unpacking, the last of one name stays
                    content = archive.extractfile(member)
                    parts[name] = (content.raw.offset, content.raw.size) if content else (0, 0)  # type: ignore[attr-defined]
                elif suffix in _LABEL_SUFFIXES and member.isfile() and member.size <= _LONGEST_LABEL_FILE:
                    opened.seek(member.offset_data)
                    stated[_key(name)] = _label(opened.read(member.size), suffix) or stated.get(_key(name))
                else:
                    passed_over += 1
            _check_end(opened, archive.offset)
    except (tarfile.TarError, KeyError, OSError) as error:
        raise shard_fault(file, error) from error
    names = list(parts)
    labels = [stated.get(_key(name)) for name in names]
    return Items(
        ids=[prefix + name for name in names],
        labels=labels if any(labels) else label_by_folder(_below_common_folder(names)),
        contents=[Packed(file, part, stamp) for part in parts.values()],
        passed_over=passed_over,
    )


def _key(name: str) -> str:
    folder, file = posixpath.split(name)
    return f"{folder}/{file.partition('.')[0]}"


def _label(content: bytes, suffix: str) -> Label:
    if suffix != ".json":
        return content.decode("utf-8-sig", "backslashreplace").strip() or None
    try:
        label = json.loads(content).get("label")
    except ValueError, AttributeError:
        return None
    return as_text(np.array([label], object))[0] if isinstance(label, str | int | float) else None


def _below_common_folder(names: list[str]) -> list[str]:
    """`tar cf train.tar data/train` puts the same folders before every class."""
    folders = [name.split("/")[:-1] for name in names]
    shared = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
    depth = min(len(list(shared)), min(map(len, folders), default=0) - 1)
    return [name.split("/", max(depth, 0))[-1] for name in names]


def _check_end(file: IO[bytes], end: int) -> None:
    """`tarfile` takes a missing or broken header for the end. A real end is a few blocks of zeros."""
    file.seek(end)
    rest = file.read(_LONGEST_PADDING + 1)
    if not tarfile.BLOCKSIZE <= len(rest) <= _LONGEST_PADDING or rest.strip(b"\0"):
        raise tarfile.ReadError(f"it breaks off at byte {end:,}")
