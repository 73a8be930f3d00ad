"""Read a folder of images, local or in S3, with a subfolder for each class as in torchvision's `ImageFolder`."""

import os
from functools import partial
from pathlib import Path

from ...errors import InputError, pluralize, preview
from ..contents import Content
from ..images.decode import IMAGE_SUFFIXES, is_image_file
from ..items import Items, printable
from ..labels import Label
from ..storage.blob_ref import BlobRef
from ..storage.paths import PathOrS3, listed_stamp
from ..storage.s3 import S3Path

# Each image's relative path, with its size and modification time if those came with the listing.
type Listing = dict[str, str | None]

_SPLIT_NAMES = {"train", "training", "base", "val", "valid", "validation", "test", "testing"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def list_folder(folder: PathOrS3) -> tuple[Listing, list[str]]:
    """List the images below `folder`, and the names of all other files, each sorted by path."""
    images, others = _walk_store(folder) if isinstance(folder, S3Path) else _walk(folder)
    return dict(sorted(images.items())), sorted(others)


def from_listing(folder: PathOrS3, images: Listing, skipped: int) -> Items:
    """Make items from a folder's images, labeled by subfolder. A folder of splits (train, val) is refused."""
    if not images:
        others = f" ({pluralize(skipped, 'other file')} passed over)" if skipped else ""
        raise InputError(f"{folder} holds no images{others}. Check the path, and that its disk is mounted.")
    ids = [printable(name) for name in images]
    labels = label_by_folder(ids)
    splits = sorted(label for label in set(labels or ()) if label and label.lower() in _SPLIT_NAMES)
    only_a_split = len(splits) == 1 and set(labels or ()) == set(splits) and all(name.count("/") > 1 for name in ids)
    if len(splits) > 1 or only_a_split:
        raise InputError(
            f"{folder} holds {preview(splits)}, which look like parts of a data set, not classes. "
            f"Name one of them, such as {folder / splits[0]}."
        )
    contents: list[Content]
    if isinstance(folder, S3Path):
        contents = [BlobRef(folder / name, (), stamp) for name, stamp in images.items()]
    else:
        contents = list(map(partial(os.path.join, os.path.abspath(folder)), images))
    return Items(ids=ids, labels=labels, contents=contents, origin=folder, skipped=skipped)


def label_by_folder(names: list[str]) -> list[Label] | None:
    """Label each relative path with its top folder. The result is None if no path has one."""
    labels = [name.partition("/")[0] if "/" in name else None for name in names]
    return labels if any(labels) else None


def is_hidden(path: str) -> bool:
    """Tell whether any part of a relative path is hidden, or was made by the operating system."""
    return any(name.startswith(".") or name in _SYSTEM_FOLDERS for name in path.split("/"))


def _walk_store(folder: S3Path) -> tuple[Listing, list[str]]:
    """List the images and other objects below an S3 prefix.

    An object with no extension counts as an image, since looking inside would cost a request.
    """
    images: Listing = {}
    others = []
    for entry in folder.listing(recursive=True):
        name = entry.path.removeprefix(f"{folder.path}/")
        suffix = os.path.splitext(name)[1].lower()
        is_image = suffix in IMAGE_SUFFIXES or (not suffix and entry.size)
        if entry.is_file and is_image and not is_hidden(name):
            images[name] = listed_stamp(entry)
        elif entry.is_file:
            others.append(name)
    return images, others


def _walk(folder: Path) -> tuple[Listing, list[str]]:
    """List the images and other files below a local folder, following symbolic links."""
    images: Listing = {}
    others = []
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
                images[prefix + entry.name] = None
            else:
                others.append(prefix + entry.name)
    return images, others
