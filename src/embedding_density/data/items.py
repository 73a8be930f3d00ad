"""`Items`, the one type that every source is read into, and its constructors for embeddings."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self
from uuid import UUID

import numpy as np

from ..arrays import Floats, as_floats
from ..errors import InputError, preview
from .contents import Content, Modality, content_digest
from .group_names import read_groups
from .images.decode import digest_of
from .labels import Label, as_text, one_per_item, read_labels
from .storage.paths import PathOrS3, is_path
from .tables.carried import Carried, concat_carried

_BATCHES_HINT = "If they are batches, concatenate them."


@dataclass
class Items:
    """The items of a source, in input order: images or texts, embeddings, or both.

    Attributes:
        ids: Each item's name.
        labels: Each item's label as text, with None for an unlabeled one.
        integer_labels: Whether the labels came as integers.
        contents: Each item's image or text, or where to read it.
        modality: Whether the contents are images or texts.
        embeddings: Precomputed embeddings, one per row.
        more_embeddings: The embeddings for a gate's further indexes, in their order.
        logits: Classifier outputs that came with the source, not yet checked.
        digests: A hash of each item's content, if already known.
        origin: The path that the items were read from.
        skipped: Number of files in the source that are not items.
        class_names: The source's own names for the class numbers 0, 1, 2 and so on.
        other_columns: The columns that were not read, for a message about missing labels.
        groups: The name of each item's group.
        carried: The source table's other columns, by name.
        withheld: Number of items whose labels were removed, since they are no random sample.
        is_shuffled: Whether the source gives its items in another order each time, as a DataLoader may.
    """

    ids: list[str]
    labels: list[Label] | None = None
    integer_labels: bool = False
    contents: Sequence[Content | None] | None = None
    modality: Modality = "image"
    embeddings: Floats | None = None
    more_embeddings: tuple[Floats, ...] = ()
    logits: Any = None
    digests: list[bytes] | None = None
    origin: PathOrS3 | None = None
    skipped: int = 0
    class_names: list[str] | None = None
    other_columns: Sequence[str] = ()
    groups: list[Label] | None = None
    carried: Carried = field(default_factory=dict)
    withheld: int = 0
    is_shuffled: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def name(self) -> str:
        """What messages call the source."""
        return str(self.origin or "the input")

    @property
    def noun(self) -> str:
        """What messages call one item: "image", "text" or "embedding"."""
        return "embedding" if self.contents is None else self.modality

    def none_readable(self, first_id: str, problem: str) -> InputError:
        """Build the error for a source in which no item can be read."""
        return InputError(f"No {self.noun} in {self.name} can be read. The first, {first_id!r}: {problem}.")

    @property
    def label_hint(self) -> str:
        """A sentence that names the columns that might hold the labels, or "" if there are none."""
        columns = preview(self.other_columns, 8)
        return columns and f" If one of its columns {columns} holds them, rename it to label."

    def digest_at(self, position: int) -> bytes:
        """Hash one item's embedding or content, to find repeats before any model runs. Empty if unreadable."""
        if self.embeddings is not None:
            return digest_of(self.embeddings[position].tobytes())
        return content_digest(self.contents[position]) if self.contents is not None else b""

    def check_matrices(self, indexes: int) -> None:
        """Refuse a Python list of more matrices than there are `indexes`, since those are probably batches."""
        if self.origin is None and len(self.more_embeddings) >= indexes:
            raise InputError(f"The input is a list of {1 + len(self.more_embeddings)} matrices. {_BATCHES_HINT}")

    def check_order_known(self, *values: Any) -> None:
        """Refuse `values` that would be matched to the items by position, if the source shuffles them."""
        is_keyed = (each is None or is_path(each) or isinstance(each, Mapping | re.Pattern) for each in values)
        if self.is_shuffled and not all(is_keyed):
            raise InputError(
                "The DataLoader shuffles, so values that you pass beside it cannot be matched to its items. "
                "Use one with shuffle=False."
            )

    def given(self, labels: Any, ids: Any = None, groups: Any = None) -> Self:
        """Set the labels, ids and groups that a caller passed beside the source, in place. None changes nothing."""
        self.check_order_known(labels, ids, groups)
        if isinstance(ids, str | Integral | UUID) and len(self) == 1:
            ids = [ids]
        if ids is not None:
            self.ids = [name or "" for name in as_text(one_per_item(ids, self.ids, "ids"))]
            check_unique(self.ids, self.name)
        if labels is not None:
            self.labels, self.integer_labels = read_labels(labels, self.ids)
        if groups is not None:
            self.groups = read_groups(groups, self.ids)
        return self

    def take(self, positions: Sequence[int]) -> Items:
        """Select the items at these positions, which must ascend. Lazy contents stay lazy."""
        if len(positions) == len(self):
            return self

        def taken(values: Any) -> Any:
            if isinstance(values, list):
                return [values[position] for position in positions]
            return values if values is None else values[list(positions)]

        contents = self.contents
        if contents is not None and not isinstance(contents, list):
            subset = LazyContents(len(positions), lambda at: contents[positions[at]])
        else:
            subset = taken(contents)
        return replace(
            self,
            contents=subset,
            more_embeddings=tuple(map(taken, self.more_embeddings)),
            logits=None,
            carried={name: column.take(np.array(positions, np.int64)) for name, column in self.carried.items()},
            **{name: taken(getattr(self, name)) for name in ("ids", "labels", "groups", "embeddings", "digests")},
        )


class LazyContents(Sequence[Content | None]):
    """A sequence that fetches each item's content only when it is indexed, as a Dataset does."""

    def __init__(self, length: int, fetch: Callable[[int], Content | None]) -> None:
        self._length, self._fetch = length, fetch

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        return self._fetch(range(self._length)[position])


def printable(path: str) -> str:
    """Turn a file name into valid text, escaping bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def check_unique(ids: Sequence[str], where: str) -> None:
    """Refuse repeated ids. `where` is what the message calls their source."""
    if len(set(ids)) < len(ids):
        repeated = [name for name, times in Counter(ids).items() if times > 1]
        raise InputError(f"{where} lists {preview(repeated)} more than once. Keep one row for each item.")


def concat_items(parts: Sequence[Items], origin: PathOrS3 | None = None) -> Items:
    """Concatenate several sources. The result has contents, embeddings and digests only if every one has them."""
    labels = [label for part in parts for label in part.labels or [None] * len(part)]
    groups = [name for part in parts for name in part.groups or [None] * len(part)]
    contents: Sequence[Content | None] | None = None
    if all(isinstance(part.contents, list) for part in parts):
        contents = [content for part in parts for content in part.contents or ()]
    elif all(part.contents is not None for part in parts):
        places = [(part.contents or (), position) for part in parts for position in range(len(part))]
        contents = LazyContents(len(places), lambda at: places[at][0][places[at][1]])
    matrices = [[part.embeddings, *part.more_embeddings] for part in parts]
    have_embeddings = all(part.embeddings is not None for part in parts) and len(set(map(len, matrices))) == 1
    embeddings = list(map(np.concatenate, zip(*matrices, strict=True))) if have_embeddings else [None]
    have_digests = all(part.digests for part in parts)
    return Items(
        ids=[name for part in parts for name in part.ids],
        embeddings=embeddings[0],
        more_embeddings=tuple(each for each in embeddings[1:] if each is not None),
        digests=[digest for part in parts for digest in part.digests or ()] if have_digests else None,
        labels=labels if any(labels) else None,
        integer_labels=all(part.integer_labels for part in parts),
        groups=groups if any(groups) else None,
        contents=contents,
        modality=parts[0].modality,
        origin=origin,
        class_names=parts[0].class_names,
        other_columns=parts[0].other_columns,
        carried=concat_carried([part.carried for part in parts], list(map(len, parts))),
        skipped=sum(part.skipped for part in parts),
        withheld=sum(part.withheld for part in parts),
        is_shuffled=any(part.is_shuffled for part in parts),
    )


def from_embeddings(embeddings: Any, origin: PathOrS3 | None = None) -> Items:
    """Make items from a matrix of embeddings, with row numbers as ids."""
    matrix = as_floats(embeddings, "embeddings")
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"{origin or 'The input'} must be a matrix with one embedding in each row, and at least one row, "
            f"but its shape is {matrix.shape}."
        )
    return Items(ids=list(map(str, np.arange(len(matrix)).tolist())), embeddings=matrix, origin=origin)


def from_several_embeddings(matrices: Sequence[Any], origin: PathOrS3 | None = None) -> Items:
    """Make items from one matrix of embeddings for each of a gate's indexes."""
    items, *others = (from_embeddings(matrix, origin) for matrix in matrices)
    if any(len(other) != len(items) for other in others):
        raise InputError(f"The matrices in {items.name} differ in length. {_BATCHES_HINT}")
    items.more_embeddings = tuple(other.embeddings for other in others if other.embeddings is not None)
    return items
