"""From items to evidence: embed them, search the base set, and read the classifier's outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects
from ..data.classes import Classes
from ..data.images import digest_of
from ..data.items import Items
from ..data.outputs import Kind, Outputs, from_scores
from ..errors import InputError, some
from ..index.index import Index
from ..models.model import Model
from ..scores.evidence import Evidence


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
        return Observed(
            self.positions[at], self.vectors[at], digests, self.rows[at], self.distances[at], outputs
        )


@dataclass
class Observer:
    """One pass over some items. The outputs come from `given`, or else from `classifier`, if either."""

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
            yield Observed(
                chunk.positions, chunk.vectors, chunk.digests, found.rows, found.distances, outputs
            )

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
            outputs = Outputs(first.outputs.kind, np.concatenate([part.outputs.scores for part in parts]))  # type: ignore[union-attr,misc]
        digests = first.digests and [digest for part in parts for digest in part.digests or []]
        return Observed(positions, joined("vectors"), digests, joined("rows"), joined("distances"), outputs)


class Interpreter:
    """Puts neighbors' labels and the classifier's outputs in terms of one gate's classes."""

    def __init__(self, index: Index, classes: Classes) -> None:
        self._metric, self._classes = index.metric, classes
        codes = classes.codes(index.classes)
        # A base class that the classifier lacks still votes, against every prediction.
        extra = np.flatnonzero(codes < 0)
        self.base_has_votes = len(extra) < len(codes)
        codes[extra] = len(classes) + np.arange(len(extra))
        self._base_codes = np.append(codes, -1)[index.class_numbers]
        self.spelled = np.array(
            [*classes.spelled, *(index.classes[number] for number in extra)], dtype=object
        )

    def evidence(self, observed: Observed) -> Evidence:
        voters = self._base_codes[observed.rows] if self.base_has_votes else None
        outputs = observed.outputs
        if outputs is None:
            return Evidence(self._metric, observed.distances, voters)
        logits = None if outputs.scores is None else self._in_class_order(outputs)
        predicted = None if outputs.predictions is None else self._classes.codes(outputs.predictions)
        if logits is not None:
            if predicted is not None and len(self._classes) == self._classes.width and (predicted < 0).any():
                assert outputs.predictions is not None
                raise InputError(
                    f"The predictions {some(sorted(set(outputs.predictions[predicted < 0])))} name no column of the "
                    "scores. Spell them alike, or leave them out: the highest score is then the prediction."
                )
            best = logits.argmax(axis=1)
            predicted = best if predicted is None else np.where(predicted < 0, best, predicted)
        return Evidence(self._metric, observed.distances, voters, predicted, logits, outputs.confidence)

    def predictions(self, observed: Observed, evidence: Evidence) -> Objects:
        """Spelled as the calibration labels are. A class that the gate has never met keeps its own name."""
        assert evidence.predicted is not None
        spelled = self.spelled[evidence.predicted]
        if observed.outputs and observed.outputs.predictions is not None:
            return np.where(evidence.predicted < 0, observed.outputs.predictions, spelled)
        return spelled

    def _in_class_order(self, outputs: Outputs) -> Floats:
        classes, logits = self._classes, outputs.logits()
        if outputs.class_names:
            column_of = {
                code: column for column, code in enumerate(classes.codes(outputs.class_names).tolist())
            }
            missing = [name for code, name in enumerate(classes.spelled) if code not in column_of]
            if missing:
                raise InputError(
                    f"The predictions have no score for the classes {some(missing)}. Add their columns."
                )
        allowed = {classes.width, len(classes)} if outputs.class_names else {classes.width}
        if logits.shape[1] not in allowed:
            raise InputError(
                f"The classifier has {logits.shape[1]:,} outputs here, but {classes.width:,} classes were expected. "
                "Use the classifier that the gate was calibrated with, or calibrate again."
            )
        columns = (
            [column_of[code] for code in range(len(classes))] if outputs.class_names else classes.columns
        )
        return logits if columns == list(range(logits.shape[1])) else logits[:, columns]
