"""Listing a folder of images."""

import os
from pathlib import Path

from ..errors import InputError, count, some
from .images import is_image_file
from .items import Items, printable

_SPLIT_NAMES = {"train", "training", "base", "val", "valid", "validation", "test", "testing"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def read_folder(folder: Path) -> Items:
    """Every image below `folder`, sorted by path. The first subfolder of each is its label."""
    names, passed_over = _walk(folder)
    if not names:
        others = f" ({count(passed_over, 'other file')} passed over)" if passed_over else ""
        raise InputError(f"{folder} holds no images{others}. Check the path, and that its disk is mounted.")
    ids = [printable(name) for name in names]
    labels = [name.partition("/")[0] if "/" in name else None for name in ids]
    splits = sorted(label for label in set(labels) if label and label.lower() in _SPLIT_NAMES)
    only_a_split = len(splits) == 1 and set(labels) == set(splits) and all(name.count("/") > 1 for name in ids)
    if len(splits) > 1 or only_a_split:
        raise InputError(
            f"{folder} holds {some(splits)}, which look like parts of a data set, not classes. "
            f"Name one of them, such as {folder / splits[0]}."
        )
    root = os.path.abspath(folder)
    return Items(
        ids=ids,
        labels=labels if any(labels) else None,
        pictures=[os.path.join(root, name) for name in names],
        origin=folder,
        passed_over=passed_over,
    )


def _walk(folder: Path) -> tuple[list[str], int]:
    names, passed_over = [], 0
    top = os.path.realpath(folder)
    pending: list[tuple[str, tuple[str, ...]]] = [("", (top,))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            entries = list(os.scandir(folder / prefix))
        except OSError as error:
            raise InputError(f"Cannot list {folder / prefix}: {error.strerror}.") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                passed_over += 1
            elif os.path.isdir(entry):
                real = os.path.realpath(entry)
                # A link back up the tree would repeat what is read anyway, or pull in the neighbors.
                if not any(Path(ancestor).is_relative_to(real) for ancestor in ancestors):
                    pending.append((f"{prefix}{entry.name}/", (*ancestors, real)))
            elif (entry.is_symlink() or entry.is_file()) and is_image_file(entry.path):
                names.append(prefix + entry.name)
            else:
                passed_over += 1
    return sorted(names), passed_over
