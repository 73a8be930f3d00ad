"""One pass over some items: embed them, search the base set, and read the classifier's outputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects
from ..data.classifier_outputs import Kind, Outputs, from_scores
from ..data.images.decode import digest_of
from ..data.items import Items
from ..errors import InputError
from ..index.base_set import BaseSet
from ..index.embed import Chunk, View, in_chunks
from ..models.model import Model

_ARRAYS = ("positions", "vectors", "rows", "distances", "ids", "group_names")


@dataclass(frozen=True)
class Features:
    """The readable items at `positions`, with their nearest base `rows`."""

    positions: Ints
    vectors: Floats
    digests: list[bytes] | None
    rows: Ints
    distances: Floats
    outputs: Outputs | None
    # The same items as the gate's further indexes see them.
    others: tuple[Features, ...] = ()
    ids: Objects | None = None
    group_names: Objects | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def identities(self) -> list[bytes]:
        """What tells a repeated item: its file's digest, or else its embedding's."""
        return self.digests or [digest_of(vector.data) for vector in self.vectors]

    @cached_property
    def hashes(self) -> Ints:
        return short_hashes(self.identities())

    def take(self, kept: Ints | Bools) -> Features:
        at = np.arange(len(self))[kept]
        if len(at) == len(self) and (np.diff(at) > 0).all():
            return self
        digests = self.digests and [self.digests[row] for row in at]
        outputs = self.outputs and self.outputs.take(at)
        others = tuple(other.take(at) for other in self.others)
        arrays = {name: array[at] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        return Features(digests=digests, outputs=outputs, others=others, **arrays)


def short_hashes(digests: Iterable[bytes]) -> Ints:
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")


@dataclass
class FeatureExtractor:
    """The outputs come from `given`, or else from `classifier`, if either."""

    indexes: Sequence[BaseSet]
    items: Items
    given: Outputs | None
    classifier: Model | None
    expected: Kind | None = None
    search: str = "exact"
    # The classifier's names for its outputs, if they are to be matched by those.
    output_names: list[str] | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        self.problems: dict[int, str] = {}
        if self.classifier and self.items.contents is None:
            raise InputError(
                f"{self.items.name} holds embeddings, so the classifier cannot run on it. "
                "Give its logits or a table of `predictions`."
            )

    @property
    def index(self) -> BaseSet:
        return self.indexes[0]

    @cached_property
    def form(self) -> tuple[Any, ...]:
        """Observers of one form can be joined by `concat`."""
        items = self.items
        return items.contents is None, items.groups is None, len(items.more_embeddings), self.given and self.given.form

    @staticmethod
    def concat(extractors: Sequence[FeatureExtractor]) -> FeatureExtractor:
        """One pass over the items of several, in their order."""
        parts = [extractor.items for extractor in extractors]
        items = replace(parts[0], ids=[name for part in parts for name in part.ids])
        if items.groups is not None:
            items.groups = [name for part in parts for name in part.groups or ()]
        if items.contents is not None:
            items.contents = [content for part in parts for content in part.contents or ()]
        if items.embeddings is not None:
            each = ((part.embeddings, *part.more_embeddings) for part in parts)
            items.embeddings, *more = map(np.concatenate, zip(*each, strict=True))
            items.more_embeddings = tuple(more)
        return replace(extractors[0], items=items, given=Outputs.joined([extractor.given for extractor in extractors]))

    def only(self, positions: Sequence[int]) -> FeatureExtractor:
        """An observer of the items at these ascending positions."""
        return replace(
            self, items=self.items.take(positions), given=self.given and self.given.take(np.array(positions))
        )

    def subsample(self, size: int) -> FeatureExtractor:
        """Itself or, of more than `size` items, an observer of that many, drawn at random."""
        if len(self.items) <= size:
            return self
        return self.only(np.sort(np.random.default_rng(0).choice(len(self.items), size, replace=False)).tolist())

    def _views(self) -> list[View]:
        items, views = self.items, []
        items.check_matrices(len(self.indexes))
        at_hand = [items.embeddings, *items.more_embeddings]
        for number, index in enumerate(self.indexes):
            embeddings = at_hand[number] if number < len(at_hand) else None
            if embeddings is None and items.contents is None:
                raise InputError(
                    f"The gate has {len(self.indexes)} indexes, but {items.name} has embeddings for {len(at_hand)}. "
                    "Give images, a list with one matrix for each index, or an .npz with embeddings, embeddings_2..."
                )
            index.check_dimensions(embeddings, items.name)
            index.searcher(self.search)  # so that a server that is down is noticed before the long run
            views.append(index.view(embeddings))
        return views

    def chunks(self, neighbors: int) -> Iterator[Features]:
        for chunk in in_chunks(self.items, self._views(), self.classifier, self.batch_size):
            outputs = self._usable_outputs(chunk) if len(chunk.positions) else None
            self.problems |= chunk.problems
            if not len(chunk.positions):
                continue
            seen = []
            for index, vectors in zip(self.indexes, chunk.vectors, strict=True):
                found = index.search_prepared(vectors, min(neighbors, len(index)), self.search)
                seen.append(Features(chunk.positions, vectors, None, found.rows, found.distances, None))
            ids, names = (_at(column, chunk.positions) for column in (self.items.ids, self.items.groups))
            others = tuple(seen[1:])
            yield replace(seen[0], digests=chunk.digests, outputs=outputs, others=others, ids=ids, group_names=names)

    def _usable_outputs(self, chunk: Chunk) -> Outputs | None:
        """The chunk's outputs. Items whose outputs are broken leave the chunk."""
        outputs = self.given and self.given.take(chunk.positions)
        if "classifier" in chunk.outputs:
            ids = [self.items.ids[at] for at in chunk.positions]
            outputs = from_scores(chunk.outputs["classifier"], "logits", ids, self.expected)
            outputs, self.expected = replace(outputs, class_names=self.output_names), outputs.kind
        if outputs is None or outputs.problems is None:
            return outputs
        chunk.leave_out({row: problem for row, problem in enumerate(outputs.problems) if problem})
        return replace(outputs.take(np.flatnonzero(~outputs.problems.astype(bool))), problems=None)

    def check_any_read(self) -> None:
        """After a pass."""
        if len(self.problems) == len(self.items):
            position, problem = next(iter(self.problems.items()))
            raise self.items.none_readable(self.items.ids[position], problem)

    def whole(self, neighbors: int) -> Features:
        parts = list(self.chunks(neighbors))
        self.check_any_read()
        return joined(parts)


def _at(column: Sequence[str | None] | None, positions: Ints) -> Objects | None:
    return None if column is None else np.array([column[position] for position in positions.tolist()], object)


def joined(parts: Sequence[Features]) -> Features:
    present = [name for name in _ARRAYS if getattr(parts[0], name) is not None]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
    digests = parts[0].digests and [digest for part in parts for digest in part.digests or []]
    outputs = Outputs.joined([part.outputs for part in parts])
    others = tuple(map(joined, zip(*(part.others for part in parts), strict=True)))
    return Features(digests=digests, outputs=outputs, others=others, **arrays)
