"""Reading any SOURCE but an index into `Items`."""

import math
import os
import zipfile
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError, first_line
from .folders import read_folder
from .images import Picture, is_image_file
from .items import Items, check_unique, from_embeddings, from_several_embeddings, printable
from .tables import TABLE_SUFFIXES, read_table

_KINDS = "a folder, an image, a table with a path column, an .npy or .npz file, or an index"


def read_source(source: Any) -> Items:
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source))
    if isinstance(source, Image.Image):
        return _from_pictures([source])
    if hasattr(source, "__array__") and np.ndim(source) == 2:
        return from_embeddings(source)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not _is_listed(source):
        return _from_dataset(source)
    try:
        listed = list(source)
    except TypeError:
        raise InputError(f"Cannot read a {type(source).__name__}. Give {_KINDS}.") from None
    if not listed:
        raise InputError("The input is empty. Give at least one item.")
    if isinstance(listed[0], str | os.PathLike | Image.Image):
        return _from_pictures(listed)
    return from_several_embeddings(listed) if getattr(listed[0], "ndim", 1) == 2 else from_embeddings(listed)


def _is_listed(source: Any) -> bool:
    return isinstance(source, list | tuple | dict) or hasattr(source, "__array__")


def _read_path(path: Path) -> Items:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give {_KINDS}.")
    if path.is_dir():
        return read_folder(path)
    if suffix in (".npy", ".npz"):
        return _read_arrays(path)
    if suffix in TABLE_SUFFIXES:
        return _read_listing(path)
    if is_image_file(str(path)):
        return Items(ids=[printable(path.name)], pictures=[os.path.abspath(path)], origin=path)
    raise InputError(f"Cannot read {path}. Give {_KINDS}.")


def _read_arrays(path: Path) -> Items:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays: dict[str, Any] = {"embeddings": loaded}
        else:
            with loaded:
                wanted = ("embeddings", "labels", "ids", "logits")
                arrays = {name: loaded[name] if name.partition("_")[0] in wanted else None for name in loaded.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Save plain arrays of numbers or strings, not objects."
        ) from error
    if "embeddings" not in arrays:
        raise InputError(f"{path} has no array named 'embeddings', only {sorted(arrays)}. Save one by that name.")
    further = takewhile(arrays.__contains__, (f"embeddings_{number}" for number in count(2)))
    items = from_several_embeddings([arrays[name] for name in ("embeddings", *further)], path)
    if "labels" in arrays:
        items.set_labels(arrays["labels"])
    if "ids" in arrays:
        items.set_ids(arrays["ids"])
    items.logits = arrays.get("logits")
    return items


def _read_listing(path: Path) -> Items:
    table = read_table(path, key=("path",))
    names = table.keys("path")
    check_unique(names, str(path))
    labels = table.text("label") if "label" in table else []
    pictures = _locate(names, path.parent)
    if not any(map(os.path.exists, pictures)):
        raise InputError(
            f"None of the files that {path} lists exists, starting with {pictures[0]}. "
            "Give paths that are absolute, or relative to the table's folder."
        )
    return Items(ids=names, labels=labels if any(labels) else None, pictures=pictures, origin=path)


def _locate(names: list[str], table_folder: Path) -> list[str]:
    """Paths count from the table's folder or, if none is found there, from the working folder."""

    def below(root: str) -> list[str]:
        return [
            path if os.path.exists(path := os.path.join(root, name))
            else os.path.join(root, name.strip().replace("\\", "/"))
            for name in names
        ]  # fmt: skip

    beside_table = below(os.path.abspath(table_folder))
    if any(map(os.path.exists, beside_table)):
        return beside_table
    from_here = below(os.getcwd())
    return from_here if any(map(os.path.exists, from_here)) else beside_table


def _from_pictures(pictures: list[Any]) -> Items:
    ids, located = [], []
    for position, picture in enumerate(pictures):
        is_file = isinstance(picture, str | os.PathLike)
        ids.append(printable(os.fspath(picture)) if is_file else str(position))
        located.append(_as_picture(picture))
    return Items(ids=ids, pictures=located)


def _as_picture(value: Any) -> Picture:
    if isinstance(value, str | os.PathLike):
        return os.path.abspath(value)
    if isinstance(value, Image.Image):
        return value
    raise InputError(
        f"Expected a path or a PIL image, but got a {type(value).__name__}. "
        "Each model applies its own preprocessing, so pass a Dataset without its transform."
    )


class _DatasetPictures(Sequence[Picture]):
    """A Dataset's pictures, fetched one at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, position: Any) -> Any:
        return _as_picture(_picture_and_label(self._dataset[int(position)])[0])


def _picture_and_label(sample: Any) -> tuple[Any, Any]:
    if isinstance(sample, dict):
        return sample.get("image"), sample.get("label")
    if isinstance(sample, tuple | list):
        return sample[0], sample[1] if len(sample) > 1 else None
    return sample, None


def _from_dataset(dataset: Any) -> Items:
    if not len(dataset):
        raise InputError("The Dataset is empty. Give at least one item.")
    if hasattr(dataset, "samples") and hasattr(dataset, "classes"):
        # An ImageFolder: its files and class names say more than its tensors and numbers.
        items = _from_pictures([path for path, _ in dataset.samples])
        items.ids = [printable(Path(os.path.relpath(path, dataset.root)).as_posix()) for path, _ in dataset.samples]
        items.labels = [dataset.classes[number] for _, number in dataset.samples]
        return items
    samples = (_readable_sample(dataset, position) for position in range(len(dataset)))
    picture, label = next((sample for sample in samples if sample), (None, None))
    if picture is not None:
        _as_picture(picture)
    items = Items(ids=[str(position) for position in range(len(dataset))], pictures=_DatasetPictures(dataset))
    if label is not None:
        labels = [(_readable_sample(dataset, position) or (None, math.nan))[1] for position in range(len(dataset))]
        items.set_labels([label.item() if hasattr(label, "item") else label for label in labels])
    return items


def _readable_sample(dataset: Any, position: int) -> tuple[Any, Any] | None:
    """None for a broken file, which gets its own row when the pictures are read."""
    try:
        return _picture_and_label(dataset[position])
    except OSError:
        return None
