"""Feature extraction for a gate: embed items, search the base set and get the classifier's outputs, in one pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects
from ..data.classifier_outputs import Kind, Outputs, from_scores
from ..data.images.decode import digest_of
from ..data.items import Items, concat_items
from ..errors import InputError
from ..index.base_set import BaseSet
from ..index.embed import Chunk, VectorSource, embed_in_chunks
from ..models.model import Model

_ARRAYS = ("positions", "vectors", "rows", "distances", "ids", "group_names")


@dataclass(frozen=True)
class Features:
    """The embeddings, nearest neighbors and classifier outputs of some readable items.

    Attributes:
        positions: Each item's position in the input.
        vectors: The embeddings, prepared for the index's metric.
        digests: A hash of each item's file or text; None for items that came as embeddings.
        rows: The rows of the nearest base items, of shape (items, k), nearest first.
        distances: The distances to those.
        outputs: The classifier's outputs, if there are any.
        others: The same items' features in the gate's further indexes.
        ids: The items' ids.
        group_names: The name of each item's group, if the user gave any.
    """

    positions: Ints
    vectors: Floats
    digests: list[bytes] | None
    rows: Ints
    distances: Floats
    outputs: Outputs | None
    others: tuple[Features, ...] = ()
    ids: Objects | None = None
    group_names: Objects | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def identities(self) -> list[bytes]:
        """Get the digests that identify repeated items: of their contents, or else of their embeddings."""
        return self.digests or [digest_of(vector.data) for vector in self.vectors]

    @cached_property
    def hashes(self) -> Ints:
        """The `identities` as 64-bit integers."""
        return short_hashes(self.identities())

    def take(self, kept: Ints | Bools) -> Features:
        """Select items by a mask or by their row numbers here."""
        at = np.arange(len(self))[kept]
        if len(at) == len(self) and (np.diff(at) > 0).all():
            return self
        digests = self.digests and [self.digests[row] for row in at]
        outputs = self.outputs and self.outputs.take(at)
        others = tuple(other.take(at) for other in self.others)
        arrays = {name: array[at] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        return Features(digests=digests, outputs=outputs, others=others, **arrays)

    @staticmethod
    def concat(parts: Sequence[Features]) -> Features:
        """Concatenate the features of several chunks."""
        if len(parts) == 1:
            return parts[0]
        present = [name for name in _ARRAYS if getattr(parts[0], name) is not None]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
        digests = parts[0].digests and [digest for part in parts for digest in part.digests or []]
        outputs = Outputs.concat([part.outputs for part in parts])
        others = tuple(map(Features.concat, zip(*(part.others for part in parts), strict=True)))
        return Features(digests=digests, outputs=outputs, others=others, **arrays)


def short_hashes(digests: Iterable[bytes]) -> Ints:
    """Cut digests down to 64-bit integers. Gates and monitor states store these."""
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")


@dataclass
class FeatureExtractor:
    """Computes the `Features` of some items, chunk by chunk, and records which items cannot be read.

    Attributes:
        base_sets: The base sets to search.
        items: The input.
        given: The classifier's outputs, if the caller computed them.
        classifier: The model to run otherwise. With neither, the features have no outputs.
        expected: Whether the classifier gave logits or probabilities before.
        search: The nearest-neighbor back end.
        output_names: The classifier's names for its outputs, if they are to be matched by those.
        batch_size: Items in each batch of the models.
        check_given: Checks the given outputs before a pass.
        problems: After a pass, why each skipped item could not be read, by its position.
    """

    base_sets: Sequence[BaseSet]
    items: Items
    given: Outputs | None
    classifier: Model | None
    expected: Kind | None = None
    search: str = "exact"
    output_names: list[str] | None = None
    batch_size: int | None = None
    check_given: Callable[[FeatureExtractor], None] | None = None

    def __post_init__(self) -> None:
        self.problems: dict[int, str] = {}
        if self.classifier and not can_read(self.classifier, self.items):
            raise InputError(
                f"{self.items.name} holds embeddings, so the classifier cannot run on it. "
                "Give its logits or a table of `predictions`."
            )

    @property
    def base_set(self) -> BaseSet:
        return self.base_sets[0]

    @cached_property
    def form(self) -> tuple[Any, ...]:
        """A key that is equal for extractors that `concat` can combine."""
        items = self.items
        return items.contents is None, items.groups is None, len(items.more_embeddings), self.given and self.given.form

    @staticmethod
    def concat(extractors: Sequence[FeatureExtractor]) -> FeatureExtractor:
        """Combine extractors into one over all their items, in order."""
        items = concat_items([extractor.items for extractor in extractors])
        return replace(extractors[0], items=items, given=Outputs.concat([extractor.given for extractor in extractors]))

    def take(self, positions: Sequence[int]) -> FeatureExtractor:
        """Make an extractor for the items at these ascending positions."""
        given = self.given and self.given.take(np.array(positions))
        return replace(self, items=self.items.take(positions), given=given)

    def subsample(self, size: int) -> FeatureExtractor:
        """Limit the extractor to `size` items, drawn at random with a fixed seed."""
        if len(self.items) <= size:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self.items), size, replace=False)).tolist())

    def _views(self) -> list[VectorSource]:
        """Settle for each index whether its embeddings are given or computed, and check them."""
        items, views = self.items, []
        items.check_matrices(len(self.base_sets))
        matrices = [items.embeddings, *items.more_embeddings]
        for number, base_set in enumerate(self.base_sets):
            embeddings = matrices[number] if number < len(matrices) else None
            if embeddings is None and items.contents is None:
                raise InputError(
                    f"The gate has {len(self.base_sets)} indexes, but {items.name} has embeddings for {len(matrices)}. "
                    "Give images, a list with one matrix for each index, or an .npz with embeddings, embeddings_2..."
                )
            base_set.check_dimensions(embeddings, items.name)
            base_set.searcher(self.search)  # so that a server that is down is noticed before the long run
            views.append(base_set.view(embeddings, None if number else self.classifier))
        return views

    def chunks(self, neighbors: int) -> Iterator[Features]:
        """Yield the features of each chunk's readable items, with up to `neighbors` neighbors each."""
        if self.check_given:
            self.check_given(self)
        for chunk in embed_in_chunks(self.items, self._views(), self.classifier, self.batch_size):
            outputs = self._usable_outputs(chunk) if len(chunk.positions) else None
            self.problems |= chunk.problems
            if not len(chunk.positions):
                continue
            by_index = []
            for base_set, vectors in zip(self.base_sets, chunk.vectors, strict=True):
                found = base_set.search_prepared(vectors, min(neighbors, len(base_set)), self.search)
                by_index.append(Features(chunk.positions, vectors, None, found.rows, found.distances, None))
            ids, names = (_at(column, chunk.positions) for column in (self.items.ids, self.items.groups))
            others = tuple(by_index[1:])
            yield replace(
                by_index[0], digests=chunk.digests, outputs=outputs, others=others, ids=ids, group_names=names
            )

    def _usable_outputs(self, chunk: Chunk) -> Outputs | None:
        """Get the chunk's classifier outputs, and drop from the chunk the items whose outputs are broken."""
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
        """Raise an error if the finished pass could read no item."""
        if len(self.problems) == len(self.items):
            position, problem = next(iter(self.problems.items()))
            raise self.items.none_readable(self.items.ids[position], problem)

    def extract_all(self, neighbors: int) -> Features:
        """Extract the features of all readable items at once. There must be at least one."""
        parts = list(self.chunks(neighbors))
        self.check_any_read()
        return Features.concat(parts)


def can_read(classifier: Model, items: Items) -> bool:
    """Tell whether a classifier can run on these items, which may be only embeddings."""
    return items.contents is not None or classifier.modality == "embedding"


def _at(column: Sequence[str | None] | None, positions: Ints) -> Objects | None:
    return None if column is None else np.array([column[position] for position in positions.tolist()], object)
