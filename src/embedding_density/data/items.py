"""What every kind of source becomes."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..arrays import Floats, Objects, as_array, as_floats
from ..errors import InputError, some
from .contents import Content, Modality, content_digest
from .images import digest_of
from .places import Place

type Label = str | None
_JOIN_BATCHES = "If they are batches, concatenate them."


@dataclass
class Items:
    """Items in input order, as pictures or texts, as embeddings, or both."""

    ids: list[str]
    labels: list[Label] | None = None
    integer_labels: bool = False
    contents: Sequence[Content | None] | None = None
    modality: Modality = "image"
    embeddings: Floats | None = None
    # For a gate's further indexes, in their order.
    more_embeddings: tuple[Floats, ...] = ()
    logits: Any = None
    digests: list[bytes] | None = None
    origin: Place | None = None
    passed_over: int = 0

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def name(self) -> str:
        return str(self.origin or "the input")

    def digest_at(self, position: int) -> bytes:
        """What tells a repeated item before any model has run. Empty if it cannot be read."""
        if self.embeddings is not None:
            return digest_of(self.embeddings[position].tobytes())
        return content_digest(self.contents[position]) if self.contents is not None else b""

    def check_matrices(self, indexes: int) -> None:
        """A list of matrices in Python has one for each index. Batches must not be taken for that."""
        if self.origin is None and len(self.more_embeddings) >= indexes:
            raise InputError(f"The input is a list of {1 + len(self.more_embeddings)} matrices. {_JOIN_BATCHES}")

    def given(self, labels: Any, ids: Any = None) -> Self:
        """With the labels and ids that a caller passed beside the source, if any."""
        if labels is not None:
            self.set_labels(labels)
        if ids is not None:
            self.set_ids(ids)
        return self

    def set_labels(self, labels: Any) -> None:
        array = as_labels(labels)
        if array.shape != (len(self),):
            raise InputError(f"labels has shape {array.shape}, but there are {len(self):,} items: give one each.")
        self.labels = as_text(array)
        self.integer_labels = array.dtype.kind in "iubf" and all(
            label is None or label.lstrip("-").isdigit() for label in set(self.labels)
        )

    def set_ids(self, ids: Any) -> None:
        array = as_labels(ids)
        if array.shape != (len(self),):
            raise InputError(f"ids has shape {array.shape}, but there are {len(self):,} items: give one each.")
        self.ids = [name or "" for name in as_text(array)]
        check_unique(self.ids, self.name)


def printable(path: str) -> str:
    """A file name as valid text, even where its bytes are not."""
    return os.fsencode(path).decode(errors="backslashreplace")


def as_labels(values: Any) -> Objects:
    """As an array, in which a NaN among texts is still NaN."""
    if isinstance(values, list | tuple) and any(isinstance(value, str | list) for value in values):
        if any(isinstance(value, list) for value in values):
            raise InputError("Labels, predictions and ids must have one value for each item, not a list.")
        return np.array(values, dtype=object)
    return as_array(values)


def as_text(values: Any) -> list[Label]:
    """Labels or ids of any type as text: 3.0 is "3", and NaN or an empty text is None."""
    array = as_array(values)
    if array.dtype.kind in "iu":
        return list(map(str, array.tolist()))
    return [_text(value) for value in array.tolist()]


def _text(value: Any) -> Label:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    return None if value is None or value != value else str(value) or None


def check_unique(ids: Sequence[str], where: str) -> None:
    if len(set(ids)) < len(ids):
        repeated = [name for name, times in Counter(ids).items() if times > 1]
        raise InputError(f"{where} lists {some(repeated)} more than once. Keep one row for each item.")


def from_embeddings(embeddings: Any, origin: Place | None = None) -> Items:
    matrix = as_floats(embeddings, "embeddings")
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"{origin or 'The input'} must be a matrix with one embedding in each row, and at least one row, "
            f"but its shape is {matrix.shape}."
        )
    return Items(ids=list(map(str, np.arange(len(matrix)).tolist())), embeddings=matrix, origin=origin)


def from_several_embeddings(matrices: Sequence[Any], origin: Place | None = None) -> Items:
    items, *others = (from_embeddings(matrix, origin) for matrix in matrices)
    if any(len(other) != len(items) for other in others):
        raise InputError(f"The matrices in {items.name} differ in length. {_JOIN_BATCHES}")
    items.more_embeddings = tuple(other.embeddings for other in others if other.embeddings is not None)
    return items
