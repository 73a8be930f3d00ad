"""Listing a folder of images, on disk or in a store."""

import os
from pathlib import Path

from ...errors import InputError, pluralize, preview
from ..images.decode import SUFFIXES, is_image_file
from ..items import Items, printable
from ..labels import Label
from ..storage.blob_ref import BlobRef
from ..storage.paths import Listed, PathOrS3, listed_stamp
from ..storage.s3 import Url

_SPLIT_NAMES = {"train", "training", "base", "val", "valid", "validation", "test", "testing"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def list_folder(folder: PathOrS3) -> tuple[list[Listed], list[str]]:
    """The images below `folder`, and the names of all else, each sorted by path."""
    images, others = _walk_store(folder) if isinstance(folder, Url) else _walk(folder)
    return sorted(images), sorted(others)


def from_listing(folder: PathOrS3, images: list[Listed], skipped: int) -> Items:
    if not images:
        others = f" ({pluralize(skipped, 'other file')} passed over)" if skipped else ""
        raise InputError(f"{folder} holds no images{others}. Check the path, and that its disk is mounted.")
    ids = [printable(image.name) for image in images]
    labels = label_by_folder(ids)
    splits = sorted(label for label in set(labels or ()) if label and label.lower() in _SPLIT_NAMES)
    only_a_split = len(splits) == 1 and set(labels or ()) == set(splits) and all(name.count("/") > 1 for name in ids)
    if len(splits) > 1 or only_a_split:
        raise InputError(
            f"{folder} holds {preview(splits)}, which look like parts of a data set, not classes. "
            f"Name one of them, such as {folder / splits[0]}."
        )
    root = folder if isinstance(folder, Url) else os.path.abspath(folder)
    contents = [
        BlobRef(root / name, (), stamp) if isinstance(root, Url) else os.path.join(root, name) for name, stamp in images
    ]
    return Items(ids=ids, labels=labels, contents=contents, origin=folder, skipped=skipped)


def label_by_folder(names: list[str]) -> list[Label] | None:
    labels = [name.partition("/")[0] if "/" in name else None for name in names]
    return labels if any(labels) else None


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _walk_store(folder: Url) -> tuple[list[Listed], list[str]]:
    """An object with no extension counts as an image, since looking inside would cost a request."""
    images, others = [], []
    for entry in folder.listing(recursive=True):
        name = entry.path.removeprefix(f"{folder.path}/")
        suffix = os.path.splitext(name)[1].lower()
        is_image = suffix in SUFFIXES or (not suffix and entry.size)
        if entry.is_file and is_image and not any(map(is_hidden, name.split("/"))):
            images.append(Listed(name, listed_stamp(entry)))
        elif entry.is_file:
            others.append(name)
    return images, others


def _walk(folder: Path) -> tuple[list[Listed], list[str]]:
    images, others = [], []
    top = os.path.realpath(folder)
    pending: list[tuple[str, tuple[str, ...]]] = [("", (top,))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            entries = list(os.scandir(folder / prefix))
        except OSError as error:
            raise InputError(f"Cannot list {folder / prefix}: {error.strerror}.") from error
        for entry in entries:
            if is_hidden(entry.name):
                others.append(prefix + entry.name)
            elif os.path.isdir(entry):
                real = os.path.realpath(entry)
                # A link back up the tree would repeat what is read anyway, or pull in the neighbors.
                if not any(Path(ancestor).is_relative_to(real) for ancestor in ancestors):
                    pending.append((f"{prefix}{entry.name}/", (*ancestors, real)))
            elif (entry.is_symlink() or entry.is_file()) and is_image_file(entry.path):
                images.append(Listed(prefix + entry.name))
            else:
                others.append(prefix + entry.name)
    return images, others
