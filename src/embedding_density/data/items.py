"""What every kind of source becomes."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..arrays import Floats, as_floats
from ..errors import InputError, preview
from .contents import Content, Modality, content_digest
from .group_names import read_groups
from .images.decode import digest_of
from .labels import Label, as_text, one_each, read_labels
from .storage.paths import PathOrS3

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
    origin: PathOrS3 | None = None
    skipped: int = 0
    # The source's own names for the class numbers 0, 1, 2 and so on.
    class_names: list[str] | None = None
    # Of a source with no labels, the columns that were not read.
    other_columns: Sequence[str] = ()
    # The name of each item's group, if the user gave any.
    groups: list[Label] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def name(self) -> str:
        return str(self.origin or "the input")

    @property
    def noun(self) -> str:
        return "embedding" if self.contents is None else self.modality

    def none_readable(self, first_id: str, problem: str) -> InputError:
        return InputError(f"No {self.noun} in {self.name} can be read. The first, {first_id!r}: {problem}.")

    @property
    def label_hint(self) -> str:
        """For a message about a source that has no labels."""
        columns = preview(self.other_columns, 8)
        return columns and f" If one of its columns {columns} holds them, rename it to label."

    def digest_at(self, position: int) -> bytes:
        """What tells a repeated item before any model has run. Empty if it cannot be read."""
        if self.embeddings is not None:
            return digest_of(self.embeddings[position].tobytes())
        return content_digest(self.contents[position]) if self.contents is not None else b""

    def check_matrices(self, indexes: int) -> None:
        """A list of matrices in Python has one for each index. Batches must not be taken for that."""
        if self.origin is None and len(self.more_embeddings) >= indexes:
            raise InputError(f"The input is a list of {1 + len(self.more_embeddings)} matrices. {_JOIN_BATCHES}")

    def given(self, labels: Any, ids: Any = None, groups: Any = None) -> Self:
        """With the labels, ids and groups that a caller passed beside the source, if any."""
        if ids is not None:
            self.set_ids(ids)
        if labels is not None:
            self.set_labels(labels)
        if groups is not None:
            self.groups = read_groups(groups, self.ids)
        return self

    def set_labels(self, labels: Any) -> None:
        self.labels, self.integer_labels = read_labels(labels, self.ids)

    def set_ids(self, ids: Any) -> None:
        self.ids = [name or "" for name in as_text(one_each(ids, self.ids, "ids"))]
        check_unique(self.ids, self.name)

    def take(self, positions: Sequence[int]) -> Items:
        """The items at these positions, in ascending order. A Dataset's pictures are still fetched only when needed."""
        if len(positions) == len(self):
            return self

        def taken(values: Any) -> Any:
            if isinstance(values, list):
                return [values[position] for position in positions]
            return values if values is None else values[list(positions)]

        contents = self.contents
        is_lazy = contents is not None and not isinstance(contents, list)
        return replace(
            self,
            contents=LazyContents(len(positions), lambda at: contents[positions[at]]) if is_lazy else taken(contents),  # type: ignore[index]
            more_embeddings=tuple(map(taken, self.more_embeddings)),
            logits=None,
            **{name: taken(getattr(self, name)) for name in ("ids", "labels", "groups", "embeddings", "digests")},
        )


class LazyContents(Sequence[Content | None]):
    """Contents that are fetched one at a time."""

    def __init__(self, length: int, fetch: Callable[[int], Content | None]) -> None:
        self._length, self._fetch = length, fetch

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        return self._fetch(range(self._length)[position])


def printable(path: str) -> str:
    """A file name as valid text, even where its bytes are not."""
    return os.fsencode(path).decode(errors="backslashreplace")


def check_unique(ids: Sequence[str], where: str) -> None:
    if len(set(ids)) < len(ids):
        repeated = [name for name, times in Counter(ids).items() if times > 1]
        raise InputError(f"{where} lists {preview(repeated)} more than once. Keep one row for each item.")


def from_embeddings(embeddings: Any, origin: PathOrS3 | None = None) -> Items:
    matrix = as_floats(embeddings, "embeddings")
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"{origin or 'The input'} must be a matrix with one embedding in each row, and at least one row, "
            f"but its shape is {matrix.shape}."
        )
    return Items(ids=list(map(str, np.arange(len(matrix)).tolist())), embeddings=matrix, origin=origin)


def from_several_embeddings(matrices: Sequence[Any], origin: PathOrS3 | None = None) -> Items:
    items, *others = (from_embeddings(matrix, origin) for matrix in matrices)
    if any(len(other) != len(items) for other in others):
        raise InputError(f"The matrices in {items.name} differ in length. {_JOIN_BATCHES}")
    items.more_embeddings = tuple(other.embeddings for other in others if other.embeddings is not None)
    return items
