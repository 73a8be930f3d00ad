"""Read sources that exist only in Python: lists of paths or PIL images, and torch-style Datasets."""

import os
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

from PIL import Image

from ...errors import InputError, preview
from ..contents import Broken, Content, Modality, Text, file_at
from ..images.decode import describe_error
from ..items import Items, LazyContents, printable
from ..labels import label_column, read_labels, without_minus_one
from ..storage.atomic import relative_path
from .parquet import IMAGE_COLUMNS
from .text import are_texts, from_texts

# What Pillow raises inside a Dataset. Any other error is a fault of the Dataset itself.
_BROKEN_FILE_ERRORS = (OSError, SyntaxError)


def from_images(images: list[Any]) -> Items:
    """Make items from paths and PIL images. A file's id is its path, and an image's is its position."""
    ids = [
        printable(os.fspath(image)) if isinstance(image, str | os.PathLike) else str(position)
        for position, image in enumerate(images)
    ]
    return Items(ids=ids, contents=list(map(_as_image, images)))


def _as_image(value: Any) -> Content:
    if isinstance(value, str | os.PathLike):
        return file_at(os.fspath(value))
    if isinstance(value, Image.Image):
        return value
    raise InputError(
        f"Expected a path or a PIL image, but got a {type(value).__name__}. "
        "Each model applies its own preprocessing, so pass a Dataset without its transform."
    )


def _image_at(dataset: Any, position: int) -> Content:
    try:
        return _as_image(_content_and_label(dataset[position])[0])
    except _BROKEN_FILE_ERRORS as error:
        return Broken(describe_error(error))


def _content_and_label(sample: Any) -> tuple[Any, Any]:
    """Split a Dataset's sample (a mapping, a tuple or a bare value) into its content and its label."""
    if isinstance(sample, Mapping):
        image = next((key for key in sample if str(key).lower() in IMAGE_COLUMNS), None)
        if image is None and "text" not in sample:
            raise InputError(f"The Dataset's items have no 'image' or 'text', only {preview(sample, 8)}. Rename one.")
        return sample[image] if image else Text(sample["text"] or ""), sample.get(label_column(sample))
    if isinstance(sample, tuple | list):
        return sample[0], sample[1] if len(sample) > 1 else None
    return sample, None


def from_dataset(dataset: Any, expected: Modality | None) -> Items:
    """Read a map-style Dataset, or a list of dictionaries, with its labels and class names."""
    if not len(dataset):
        raise InputError("The Dataset is empty. Give at least one item.")
    names = _names_by_number(dataset)
    is_folder = all(hasattr(dataset, name) for name in ("samples", "classes", "root"))
    items = _from_image_folder(dataset, names) if is_folder else _from_samples(dataset, expected)
    if names and set(names) == set(range(len(names))):
        items.class_names = [names[number] for number in range(len(names))]
    return items


def _names_by_number(dataset: Any) -> dict[int, str]:
    """Map a torchvision Dataset's class numbers to names.

    The result is empty if several classes have one number, or if a `target_transform` changes the numbers.
    """
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    numbers = getattr(dataset, "wnid_to_idx", None) or getattr(dataset, "class_to_idx", None)
    pairs = [(number, name) for name, number in (numbers or {}).items()]
    pairs = pairs or list(enumerate(getattr(dataset, "classes", ())))
    names = {int(number): str(name) for number, name in pairs if isinstance(number, Integral)}
    if transform := getattr(dataset, "target_transform", None):
        numbering = list(map(str, names))
        if read_labels(list(map(transform, names)), numbering, "The Dataset's label").texts != numbering:
            return {}
    return names if len(names) == len(pairs) else {}


def _from_image_folder(dataset: Any, names: dict[int, str]) -> Items:
    """Read an `ImageFolder` by its file paths and class names, without loading any sample."""
    paths, targets = ([sample[at] for sample in dataset.samples] for at in (0, 1))
    items = from_images(paths)
    items.ids = [printable(relative_path(path, dataset.root)) for path in paths]
    if all(isinstance(target, Integral) and target in names for target in targets):
        items.labels = [names[target] for target in targets]
    else:
        _set_labels(items, list(map(getattr(dataset, "target_transform", None) or (lambda target: target), targets)))
    return items


def _from_samples(dataset: Any, expected: Modality | None) -> Items:
    """Read a Dataset by indexing it. Texts and labels are read now, and images again when they are needed."""
    positions = range(len(dataset))
    first = next((position for position in positions if _readable_sample(dataset, position)), None)
    sample = None if first is None else dataset[first]
    content = _content_and_label(sample)[0]
    if isinstance(content, str | Text) and are_texts([content], expected):
        items = from_texts([_content_and_label(dataset[position])[0] for position in positions])
    else:
        if content is not None:
            _as_image(content)
        items = Items(ids=list(map(str, positions)), contents=LazyContents(len(dataset), partial(_image_at, dataset)))
    if label_column(sample) if isinstance(sample, Mapping) else isinstance(sample, tuple | list) and len(sample) > 1:
        _set_labels(items, [(_readable_sample(dataset, position) or (None, None))[1] for position in positions])
    elif isinstance(sample, Mapping):
        items.other_columns = [str(key) for key in sample if str(key).lower() not in (*IMAGE_COLUMNS, "id", "text")]
    return items


def _set_labels(items: Items, targets: list[Any]) -> None:
    labels, items.integer_labels = read_labels(targets, items.ids, "The Dataset's label")
    labels = without_minus_one(labels) if items.modality == "image" else labels
    items.labels = labels if any(labels) else None


def _readable_sample(dataset: Any, position: int) -> tuple[Any, Any] | None:
    """Get a sample's content and label, or None for a broken file, which is reported when images are read."""
    try:
        return _content_and_label(dataset[position])
    except _BROKEN_FILE_ERRORS:
        return None
