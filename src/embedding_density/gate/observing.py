"""One pass over some items: embed them, search the base set, and read the classifier's outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..data.images import digest_of
from ..data.items import Items
from ..data.outputs import Kind, Outputs, from_scores
from ..errors import InputError
from ..index.index import Index
from ..models.model import Model


@dataclass(frozen=True)
class Observed:
    """The readable items at `positions`, with their nearest base `rows`."""

    positions: Ints
    vectors: Floats
    digests: list[bytes] | None
    rows: Ints
    distances: Floats
    outputs: Outputs | None

    def __len__(self) -> int:
        return len(self.positions)

    def contents(self) -> list[bytes]:
        """What tells a repeated item: its file's digest, or else its embedding's."""
        return self.digests or [digest_of(vector.data) for vector in self.vectors]

    def take(self, kept: Ints | Bools) -> "Observed":
        at = np.arange(len(self))[kept]
        if len(at) == len(self) and (np.diff(at) > 0).all():
            return self
        digests = self.digests and [self.digests[row] for row in at]
        outputs = self.outputs and self.outputs.take(at)
        return Observed(self.positions[at], self.vectors[at], digests, self.rows[at], self.distances[at], outputs)


@dataclass
class Observer:
    """The outputs come from `given`, or else from `classifier`, if either."""

    index: Index
    items: Items
    given: Outputs | None
    classifier: Model | None
    expected: Kind | None = None

    def __post_init__(self) -> None:
        self.problems: dict[int, str] = {}
        if self.classifier and self.items.pictures is None:
            raise InputError(
                f"{self.items.name} holds embeddings, not images, so the classifier cannot run on it. "
                "Give its logits or a --predictions table."
            )

    def chunks(self, neighbors: int) -> Iterator[Observed]:
        for chunk in self.index.embed(self.items, self.classifier):
            self.problems |= chunk.problems
            if not len(chunk.positions):
                continue
            outputs = self.given and self.given.take(chunk.positions)
            if chunk.logits is not None:
                outputs = from_scores(
                    chunk.logits, "logits", [self.items.ids[at] for at in chunk.positions], self.expected
                )
                self.expected = outputs.kind
            found = self.index.search_prepared(chunk.vectors, neighbors)
            yield Observed(chunk.positions, chunk.vectors, chunk.digests, found.rows, found.distances, outputs)

    def whole(self, neighbors: int) -> Observed:
        parts = list(self.chunks(neighbors))
        if not parts:
            position, problem = next(iter(self.problems.items()))
            raise InputError(
                f"No image in {self.items.name} can be read. The first, {self.items.ids[position]!r}: {problem}."
            )

        def joined(name: str) -> Any:
            return np.concatenate([getattr(part, name) for part in parts])

        positions, first = joined("positions"), parts[0]
        outputs = self.given and self.given.take(positions)
        if first.outputs and not self.given:
            scores: list[Any] = [part.outputs.scores for part in parts if part.outputs]
            outputs = Outputs(first.outputs.kind, np.concatenate(scores))
        digests = first.digests and [digest for part in parts for digest in part.digests or []]
        return Observed(positions, joined("vectors"), digests, joined("rows"), joined("distances"), outputs)
