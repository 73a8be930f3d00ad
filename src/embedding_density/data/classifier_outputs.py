"""Check a classifier's outputs (logits, probabilities, or predictions with a confidence) and hold them in one type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects, as_floats
from ..errors import InputError, pluralize, preview
from .labels import one_per_item, read_labels

type Kind = Literal["logits", "probabilities", "confidence", "predictions"]
_ARRAY_FIELDS = ("scores", "predictions", "confidence", "problems")
# Floors for zero probabilities and masked logits. Both are read when a stored gate decides.
_MIN_PROBABILITY = 1e-30
_MAX_LOGIT_GAP = 1e4


@dataclass(frozen=True)
class Outputs:
    """A classifier's outputs, with one row for each item.

    Attributes:
        kind: The most informative thing that was given.
        scores: Logits or probabilities, as `kind` says, with a column for each class.
        predictions: The predicted class names, if they were given.
        confidence: The confidence in each prediction, if it was given in the place of scores.
        class_names: The class of each column of `scores`, if a table named them.
        problems: Why each row cannot be used, or None. Such a row holds filler values.
    """

    kind: Kind
    scores: Floats | None = None
    predictions: Objects | None = None
    confidence: Floats | None = None
    class_names: list[str] | None = None
    problems: Objects | None = None

    @property
    def form(self) -> tuple[Any, ...]:
        """A key that is equal for outputs that can be concatenated without changing any item's result."""
        columns = None if self.scores is None else (self.scores.shape[1], self.scores.dtype)
        are_numbers = None if self.predictions is None else all(name.isdecimal() for name in self.predictions)
        return self.kind, columns, are_numbers, tuple(self.class_names or ()), self.problems is None

    @staticmethod
    def concat(parts: Sequence[Outputs | None]) -> Outputs | None:
        """Concatenate outputs that have the same `form`. Parts without outputs give None."""
        first = parts[0]
        present = [name for name in _ARRAY_FIELDS if getattr(first, name, None) is not None]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
        return first and replace(first, **arrays)

    def take(self, rows: Ints) -> Outputs:
        present = [name for name in _ARRAY_FIELDS if getattr(self, name) is not None]
        return replace(self, **{name: getattr(self, name)[rows] for name in present})

    def with_problem(self, broken: Bools, problem: str) -> Outputs:
        """Mark the `broken` rows as unusable, with `problem` as the reason."""
        if not broken.any():
            return self
        return replace(self, problems=np.where(broken, problem, np.array(self.problems, object)))

    def checked(self, ids: Sequence[str]) -> Outputs:
        """Return these outputs, or raise an `InputError` if any row is unusable."""
        if self.problems is not None:
            rows = np.flatnonzero(self.problems).tolist()
            raise InputError(f"For {preview(ids[row] for row in rows)}, {self.problems[rows[0]]}. Compute them again.")
        return self

    def logits(self) -> Floats:
        """Convert the scores, which must be present, to finite logits. Probabilities become their logarithms."""
        if self.scores is None:
            raise ValueError(f"Outputs of the kind {self.kind!r} have no logits.")
        scores = self.scores.astype(np.promote_types(self.scores.dtype, np.float32), copy=False)
        if self.kind == "probabilities":
            return np.log(np.maximum(scores.astype(np.float32), _MIN_PROBABILITY), dtype=np.float64)
        return np.maximum(scores, scores.max(axis=1, keepdims=True) - _MAX_LOGIT_GAP)


def from_scores(values: Any, kind: Kind, ids: list[str], expected: Kind | None = None) -> Outputs:
    """Check a matrix of logits or probabilities, and mark its rows of NaN or infinity as unusable.

    "Logits" that look like probabilities are taken as such, percentages are rescaled, and a single column is a binary
    classifier's. `expected` is the kind that the gate was calibrated with, and settles doubtful cases.
    """
    scores = as_floats(values, kind)
    if scores.ndim not in (1, 2) or len(scores) != len(ids) or not scores.size:
        raise InputError(
            f"The {kind} have shape {scores.shape}, but there are {pluralize(len(ids), 'item')}. "
            "Give one row for each item, and one column for each class."
        )
    scores = scores.reshape(len(ids), -1)
    broken = ~np.isfinite(scores.max(axis=1))
    problem = f"the classifier's {kind} are missing, NaN or infinite"
    if broken.all():
        kind = expected if expected in ("logits", "probabilities") else kind
        return Outputs(kind, np.zeros((len(ids), max(2, scores.shape[1])))).with_problem(broken, problem)
    scores = _fill_broken_rows(scores, broken)
    if kind == "probabilities" and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 100, atol=2):
        scores = scores / 100
    in_range = scores.min() >= 0 and scores.max() <= 1 + 1e-4
    if kind == "probabilities" and not in_range:
        raise InputError(
            f"The probabilities run from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1. "
            "If they are logits, pass them as logits, or name the columns logit_CLASS."
        )
    if kind == "logits" and in_range and _are_probabilities(scores, expected):
        kind = "probabilities"
    if scores.shape[1] == 1:  # a binary classifier's score for its second class
        scores = np.column_stack([1 - scores if kind == "probabilities" else np.zeros_like(scores), scores])
    return Outputs(kind, scores).with_problem(broken, problem)


def _fill_broken_rows(values: Objects, broken: Bools) -> Objects:
    """Replace broken rows by copies of a sound one, so that they affect no check of the whole array."""
    return values[np.where(broken, broken.argmin(), np.arange(len(values)))] if broken.any() else values


def _are_probabilities(scores: Floats, expected: Kind | None) -> bool:
    """Guess whether scores between 0 and 1 are probabilities. A few rows of logits may lie there by chance."""
    if expected == "probabilities" or scores.shape[1] == 1:
        return expected != "logits"
    return bool(np.allclose(scores.sum(axis=1), 1, atol=1e-5 if len(scores) < 4 and expected else 0.1))


def from_predictions(predictions: Any, confidence: Any, ids: list[str]) -> Outputs:
    """Check predicted classes and their confidence, if any, for a classifier that gives no per-class scores."""
    outputs = Outputs("predictions")
    if confidence is not None:
        # Through float32, so that a rounded 0.95 ties with itself whichever type it came in.
        confidence = as_floats(one_per_item(confidence, ids, "confidence"), "confidence").astype(np.float32)
        broken = ~np.isfinite(confidence)
        outputs = Outputs("confidence", confidence=np.nan_to_num(_fill_broken_rows(confidence, broken)).astype(float))
        outputs = outputs.with_problem(broken, "the classifier's confidence is missing, NaN or infinite")
    return with_predictions(outputs, predictions, ids)


def with_predictions(outputs: Outputs, predictions: Any, ids: list[str]) -> Outputs:
    """Add the caller's predicted classes, if any, and mark the rows that lack one as unusable."""
    if predictions is None:
        return outputs
    names = np.array([name or "" for name in read_labels(predictions, ids, "predictions").texts], dtype=object)
    outputs = replace(outputs, predictions=_fill_broken_rows(names, names == ""))
    return outputs.with_problem(names == "", "the classifier's prediction is missing")
