"""Read a torch-style Dataset or DataLoader, reaching past its transforms to the images themselves."""

import copy
import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ...arrays import as_array
from ...errors import InputError, first_line, preview
from ..contents import Broken, Content, Modality, Text
from ..images.decode import describe_error
from ..items import Items, LazyContents, printable
from ..labels import label_column, read_labels, without_minus_one
from ..storage.atomic import relative_path
from .in_memory import as_image, from_images
from .parquet import IMAGE_COLUMNS
from .text import are_texts, from_texts

# What Pillow raises inside a Dataset. Any other error is a fault of the Dataset itself.
_BROKEN_FILE_ERRORS = (OSError, SyntaxError)
_TRANSFORM_NAME = re.compile(r"(?!.*(target|label)).*(transform|tfm|augment|preprocess)", re.IGNORECASE)


def is_data_loader(source: Any) -> bool:
    return all(hasattr(source, name) for name in ("dataset", "sampler", "batch_sampler"))


def from_data_loader(loader: Any, expected: Modality | None) -> Items:
    """Read the items that a DataLoader draws from its Dataset: in its order or, if it shuffles, in the Dataset's."""
    if not (hasattr(loader.dataset, "__len__") and hasattr(loader.sampler, "__len__")):
        raise InputError("A streamed Dataset cannot be read twice. Pass its files, or a list of its images.")
    sampler = getattr(loader.batch_sampler, "sampler", None if loader.batch_sampler is not None else loader.sampler)
    if hasattr(sampler, "replacement"):  # a random or a weighted sampler, which may leave some out by chance
        weights = getattr(sampler, "weights", np.ones(len(loader.dataset)))
        drawn, is_shuffled = np.flatnonzero(as_array(weights)).tolist(), True
    else:
        drawn, again = (
            [int(row) for batch in ([sampler] if sampler is not None else loader.batch_sampler) for row in batch]
            for _ in range(2)
        )
        is_shuffled = drawn != again
    items = from_dataset(loader.dataset, expected, sorted(set(drawn)) if is_shuffled else drawn)
    items.is_shuffled = is_shuffled
    return items


def _without_transforms(dataset: Any) -> Any:
    """Make a shallow copy of a Dataset, and of those that it wraps, whose transforms leave the images as they are."""
    changes: dict[str, Any] = {}
    for name, value in getattr(dataset, "__dict__", {}).items():
        if _TRANSFORM_NAME.match(name) and callable(value):
            changes[name] = _unchanged
        elif name in ("dataset", "subset", "ds", "base", "base_dataset"):
            changes[name] = _without_transforms(value)
        elif name == "datasets" and isinstance(value, list):
            changes[name] = list(map(_without_transforms, value))
    if not changes:
        return dataset
    bare = copy.copy(dataset)
    vars(bare).update(changes)
    return bare


def _unchanged(*values: Any, **named: Any) -> Any:
    """Stand in for a transform of torchvision, or of Albumentations, which takes and gives values by name."""
    return named or (values if len(values) > 1 else values[0])


def _image_at(dataset: Any, position: int) -> Content:
    try:
        return as_image(_content_and_label(dataset[position])[0])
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


def from_dataset(dataset: Any, expected: Modality | None, rows: Sequence[int] | None = None) -> Items:
    """Read a map-style Dataset, or a list of dictionaries, with its labels and class names; or only these `rows`."""
    rows = range(len(dataset)) if rows is None else rows
    if not len(rows):
        raise InputError("The Dataset is empty. Give at least one item.")
    whole = dataset
    while type(dataset).__name__ == "Subset":
        dataset, rows = dataset.dataset, [int(dataset.indices[row]) for row in rows]
    names = _names_by_number(dataset)
    # In a Subset, a subclass's own __getitem__ counts: it may crop the images, or change the labels.
    is_plain = dataset is whole or type(dataset).__getitem__.__qualname__.startswith("DatasetFolder.")
    if is_plain and all(hasattr(dataset, name) for name in ("samples", "classes", "root")):
        items = _from_image_folder(dataset, rows, names)
    else:
        items = _from_samples(_reach_images(dataset, rows[0]), rows, expected)
    if names and set(names) == set(range(len(names))):
        items.class_names = [names[number] for number in range(len(names))]
    return items


def _reach_images(dataset: Any, row: int) -> Any:
    """Give the Dataset without its transforms, unless with them it gives PIL images, paths or texts already."""
    sample = _readable_sample(dataset, row)
    if sample and not hasattr(sample[0], "shape"):
        return dataset
    bare = _without_transforms(dataset)
    try:
        _readable_sample(bare, row)
    except Exception as error:  # the caller's own code
        raise InputError(
            f"The Dataset fails without its transform ({first_line(error)}), and each model applies its own. "
            "Pass the images' paths, or a Dataset of PIL images."
        ) from error
    return bare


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


def _from_image_folder(dataset: Any, rows: Sequence[int], names: dict[int, str]) -> Items:
    """Read an `ImageFolder` by its file paths and class names, without loading any sample."""
    paths, targets = ([dataset.samples[row][at] for row in rows] for at in (0, 1))
    items = from_images(paths)
    items.ids = [printable(relative_path(path, dataset.root)) for path in paths]
    if all(isinstance(target, Integral) and target in names for target in targets):
        items.labels = [names[target] for target in targets]
    else:
        _set_labels(items, list(map(getattr(dataset, "target_transform", None) or (lambda target: target), targets)))
    return items


def _from_samples(dataset: Any, rows: Sequence[int], expected: Modality | None) -> Items:
    """Read a Dataset by indexing it. Texts and labels are read now, and images again when they are needed."""
    first = next((row for row in rows if _readable_sample(dataset, row)), None)
    sample = None if first is None else dataset[first]
    content = _content_and_label(sample)[0]
    if isinstance(content, str | Text) and are_texts([content], expected):
        items = from_texts([_content_and_label(dataset[row])[0] for row in rows])
    else:
        if content is not None:
            as_image(content)
        contents = LazyContents(len(rows), lambda position: _image_at(dataset, rows[position]))
        items = Items(ids=list(map(str, range(len(rows)))), contents=contents)
    if label_column(sample) if isinstance(sample, Mapping) else isinstance(sample, tuple | list) and len(sample) > 1:
        _set_labels(items, [(_readable_sample(dataset, row) or (None, None))[1] for row in rows])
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
