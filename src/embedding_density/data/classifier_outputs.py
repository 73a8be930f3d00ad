"""A classifier's outputs, checked and in one form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects, as_floats
from ..errors import InputError, pluralize, preview
from .labels import one_each, read_labels

type Kind = Literal["logits", "probabilities", "confidence", "predictions"]
_SMALLEST_PROBABILITY = 1e-30
_MASKED_LOGIT_GAP = 1e4
_ARRAYS = ("scores", "predictions", "confidence", "problems")


@dataclass(frozen=True)
class Outputs:
    """`scores` has a column for each class: logits or probabilities, as `kind` says."""

    kind: Kind
    scores: Floats | None = None
    predictions: Objects | None = None
    confidence: Floats | None = None
    class_names: list[str] | None = None
    # Why each row cannot be used, or None. Such a row holds stand-ins.
    problems: Objects | None = None

    @property
    def form(self) -> tuple[Any, ...]:
        """Outputs of one form can be joined, and each item is then judged as it would be alone."""
        columns = None if self.scores is None else (self.scores.shape[1], self.scores.dtype)
        are_numbers = None if self.predictions is None else all(name.isdecimal() for name in self.predictions)
        return self.kind, columns, are_numbers, tuple(self.class_names or ()), self.problems is None

    @staticmethod
    def joined(parts: Sequence[Outputs | None]) -> Outputs | None:
        first = parts[0]
        present = [name for name in _ARRAYS if getattr(first, name, None) is not None]
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
        return first and replace(first, **joined)

    def take(self, rows: Ints) -> Outputs:
        taken: dict[str, Any] = {name: array[rows] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        return replace(self, **taken)

    def with_problem(self, broken: Bools, problem: str) -> Outputs:
        if not broken.any():
            return self
        return replace(self, problems=np.where(broken, problem, np.array(self.problems, object)))

    def checked(self, ids: Sequence[str]) -> Outputs:
        """Itself, for a caller that has no use for some of the rows alone."""
        if self.problems is not None:
            rows = np.flatnonzero(self.problems).tolist()
            raise InputError(f"For {preview(ids[row] for row in rows)}, {self.problems[rows[0]]}. Compute them again.")
        return self

    def logits(self) -> Floats:
        assert self.scores is not None
        scores = self.scores.astype(np.promote_types(self.scores.dtype, np.float32), copy=False)
        if self.kind == "probabilities":
            return np.log(np.maximum(scores.astype(np.float32), _SMALLEST_PROBABILITY), dtype=np.float64)
        return np.maximum(scores, scores.max(axis=1, keepdims=True) - _MASKED_LOGIT_GAP)


def from_scores(values: Any, kind: Kind, ids: list[str], expected: Kind | None = None) -> Outputs:
    """Logits or probabilities, told apart by their values. `expected` is what the gate was given before."""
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
    scores = _with_stand_ins(scores, broken)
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


def _with_stand_ins(values: Objects, broken: Bools) -> Objects:
    """Broken rows become copies of a sound one, so that they sway no check of the whole."""
    return values[np.where(broken, broken.argmin(), np.arange(len(values)))] if broken.any() else values


def _are_probabilities(scores: Floats, expected: Kind | None) -> bool:
    """For scores between 0 and 1, which a few rows of logits may be by chance."""
    if expected == "probabilities" or scores.shape[1] == 1:
        return expected != "logits"
    return bool(np.allclose(scores.sum(axis=1), 1, atol=1e-5 if len(scores) < 4 and expected else 0.1))


def combine(
    ids: list[str], logits: Any, probabilities: Any, predictions: Any, confidence: Any, expected: Kind | None
) -> Outputs | None:
    if logits is not None or probabilities is not None:
        values, kind = (probabilities, "probabilities") if logits is None else (logits, "logits")
        outputs = from_scores(values, cast(Kind, kind), ids, expected)
    elif confidence is not None:
        # Through float32, so that a rounded 0.95 ties with itself whichever type it came in.
        confidence = as_floats(one_each(confidence, ids, "confidence"), "confidence").astype(np.float32)
        broken = ~np.isfinite(confidence)
        outputs = Outputs("confidence", confidence=np.nan_to_num(_with_stand_ins(confidence, broken)).astype(float))
        outputs = outputs.with_problem(broken, "the classifier's confidence is missing, NaN or infinite")
    elif predictions is not None:
        outputs = Outputs("predictions")
    else:
        return None
    return with_predictions(outputs, predictions, ids)


def with_predictions(outputs: Outputs, predictions: Any, ids: list[str]) -> Outputs:
    if predictions is None:
        return outputs
    names = np.array([name or "" for name in read_labels(predictions, ids, "predictions").texts], dtype=object)
    outputs = replace(outputs, predictions=_with_stand_ins(names, names == ""))
    return outputs.with_problem(names == "", "the classifier's prediction is missing")
