"""Sources that exist only in Python: lists of paths or images, and Datasets."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import InputError
from .contents import Broken, Content, Modality, Text, file_at
from .images import problem_of
from .items import Items, printable
from .texts import are_texts, from_texts

# What Pillow raises inside a Dataset. Any other error is a fault of the Dataset itself.
_BROKEN_FILE = (OSError, SyntaxError)


def from_pictures(pictures: list[Any]) -> Items:
    ids, located = [], []
    for position, picture in enumerate(pictures):
        is_file = isinstance(picture, str | os.PathLike)
        ids.append(printable(os.fspath(picture)) if is_file else str(position))
        located.append(_as_picture(picture))
    return Items(ids=ids, contents=located)


def _as_picture(value: Any) -> Content:
    if isinstance(value, str | os.PathLike):
        return file_at(os.fspath(value))
    if isinstance(value, Image.Image):
        return value
    raise InputError(
        f"Expected a path or a PIL image, but got a {type(value).__name__}. "
        "Each model applies its own preprocessing, so pass a Dataset without its transform."
    )


class _DatasetPictures(Sequence[Content]):
    """A Dataset's pictures, fetched one at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, position: Any) -> Any:
        try:
            return _as_picture(_content_and_label(self._dataset[int(position)])[0])
        except _BROKEN_FILE as error:
            return Broken(problem_of(error))


def _content_and_label(sample: Any) -> tuple[Any, Any]:
    if isinstance(sample, dict):
        is_text = "text" in sample and "image" not in sample
        return Text(sample["text"] or "") if is_text else sample.get("image"), sample.get("label")
    if isinstance(sample, tuple | list):
        return sample[0], sample[1] if len(sample) > 1 else None
    return sample, None


def from_dataset(dataset: Any, expected: Modality | None) -> Items:
    if not len(dataset):
        raise InputError("The Dataset is empty. Give at least one item.")
    if hasattr(dataset, "samples") and hasattr(dataset, "classes"):
        # An ImageFolder: its files and class names say more than its tensors and numbers.
        items = from_pictures([path for path, _ in dataset.samples])
        items.ids = [printable(Path(os.path.relpath(path, dataset.root)).as_posix()) for path, _ in dataset.samples]
        items.labels = [dataset.classes[number] for _, number in dataset.samples]
        return items
    samples = (_readable_sample(dataset, position) for position in range(len(dataset)))
    content, label = next((sample for sample in samples if sample), (None, None))
    if isinstance(content, str | Text) and are_texts([content], expected):
        items = from_texts([_content_and_label(dataset[position])[0] for position in range(len(dataset))])
    else:
        if content is not None:
            _as_picture(content)
        items = Items(ids=[str(position) for position in range(len(dataset))], contents=_DatasetPictures(dataset))
    if label is not None:
        labels = [(_readable_sample(dataset, position) or (None, math.nan))[1] for position in range(len(dataset))]
        items.set_labels([label.item() if hasattr(label, "item") else label for label in labels])
    return items


def _readable_sample(dataset: Any, position: int) -> tuple[Any, Any] | None:
    """None for a broken file, which gets its own row when the pictures are read."""
    try:
        return _content_and_label(dataset[position])
    except _BROKEN_FILE:
        return None
