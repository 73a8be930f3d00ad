"""Read a tar file of images in the WebDataset layout: `KEY.jpg`, with its label in `KEY.cls` or `KEY.json`."""

import json
import posixpath
import tarfile
from collections import defaultdict
from itertools import takewhile
from typing import IO

import numpy as np

from ...errors import InputError, preview
from ..images.decode import IMAGE_SUFFIXES
from ..items import Items, printable
from ..labels import Label, as_text, label_column, without_minus_one, without_missing
from ..storage.blob_ref import BlobRef, open_shard
from ..storage.paths import PathOrS3, stamp_of
from .image_folder import is_hidden, label_by_folder

_LABEL_SUFFIXES = (".cls", ".label", ".json")
_MAX_LABEL_FILE_BYTES = _MAX_PADDING_BYTES = 1 << 20


def read_tar(file: PathOrS3, prefix: str) -> Items:
    """List a tar file's images in stored order, labeled by their label files or else by their folders.

    The ids are `prefix` and the member's name. The images themselves are not read.
    """
    stamp = stamp_of(file)
    parts: dict[str, tuple[int, int]] = {}
    stated: dict[str, Label] = {}
    skipped = 0
    with open_shard(file, tarfile.TarError, KeyError) as opened, tarfile.open(fileobj=opened, mode="r:") as archive:
        for member in archive:
            name, suffix = printable(member.name.removeprefix("./")), posixpath.splitext(member.name)[1].lower()
            if member.isdir():
                continue
            if is_hidden(name):
                skipped += 1
            elif suffix in IMAGE_SUFFIXES:
                # For a file that is stored twice, tar keeps the content once and a link to it.
                skipped += name in parts  # as in unpacking, the last of one name stays
                content = archive.extractfile(member)
                parts[name] = (content.raw.offset, content.raw.size) if content else (0, 0)  # type: ignore[attr-defined]
            elif suffix in _LABEL_SUFFIXES and member.isfile() and member.size <= _MAX_LABEL_FILE_BYTES:
                opened.seek(member.offset_data)
                stated[name] = _parse_label(opened.read(member.size), suffix)
            else:
                skipped += 1
        _check_end(opened, archive.offset)
    by_folder = None if any(stated.values()) else label_by_folder(_below_common_folder(list(parts)))
    labels = dict(zip(parts, by_folder, strict=True)) if by_folder else _label_samples(file, list(parts), stated)
    known = without_minus_one(without_missing(list(labels.values())))
    return Items(
        ids=[prefix + name for name in labels],
        labels=known if any(known) else None,
        contents=[BlobRef(file, parts[name], stamp) for name in labels],
        skipped=skipped + len(parts) - len(labels),
    )


def _label_samples(file: PathOrS3, images: list[str], stated: dict[str, Label]) -> dict[str, Label]:
    """Map each sample's image to its label. `KEY.seg.png` beside `KEY.jpg` is another field, and is left out."""
    stems = set(map(_stem, images))
    labels: dict[str, Label] = {}
    # The later of two files wins, so .cls comes last.
    for name in sorted(stated, key=lambda name: -_LABEL_SUFFIXES.index(posixpath.splitext(name)[1].lower())):
        key = _stem(name) if _stem(name) in stems else _key(name)
        labels[key] = stated[name] or labels.get(key)
    samples = defaultdict(list)
    for name in images:
        samples[_stem(name) if _stem(name) in labels else _key(name)].append(name)
    kept: dict[str, Label] = {}
    for key, fields in samples.items():
        own = [name for name in fields if _stem(name) == key] or fields
        if len(own) > 1 and labels.get(key):
            raise InputError(
                f"{file} has one label for the images {preview(own)}. "
                f"Keep one as KEY.EXTENSION, and name the others like KEY.seg.png."
            )
        kept |= dict.fromkeys(own, labels.get(key))
    return {name: kept[name] for name in images if name in kept}


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _key(name: str) -> str:
    folder, file = posixpath.split(name)
    return posixpath.join(folder, file.partition(".")[0])


def _parse_label(content: bytes, suffix: str) -> Label:
    """Read the label from the bytes of a .cls, .label or .json member."""
    if suffix != ".json":
        return content.decode("utf-8-sig", "backslashreplace").strip() or None
    try:
        fields = json.loads(content)
        label = fields.get(label_column(fields))
    except ValueError, AttributeError, TypeError:
        return None
    return as_text(np.array([label], object))[0] if isinstance(label, str | int | float) else None


def _below_common_folder(names: list[str]) -> list[str]:
    """Strip the folders that all names begin with, as `tar cf train.tar data/train` leaves them."""
    folders = [name.split("/")[:-1] for name in names]
    common = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
    depth = min(len(list(common)), min(map(len, folders), default=0) - 1)
    return [name.split("/", max(depth, 0))[-1] for name in names]


def _check_end(file: IO[bytes], end: int) -> None:
    """Check that the archive ends in a few blocks of zeros. `tarfile` takes a broken header for the end."""
    file.seek(end)
    rest = file.read(_MAX_PADDING_BYTES + 1)
    if not tarfile.BLOCKSIZE <= len(rest) <= _MAX_PADDING_BYTES or rest.strip(b"\0"):
        raise tarfile.ReadError(f"it breaks off at byte {end:,}")
