"""A classifier's outputs, checked and in one form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..arrays import Floats, Ints, Objects, as_floats
from ..errors import InputError, count, some
from .items import as_labels, as_text

type Kind = Literal["logits", "probabilities", "confidence", "predictions"]
_SMALLEST_PROBABILITY = 1e-30
_MASKED_LOGIT_GAP = 1e4


@dataclass(frozen=True)
class Outputs:
    """`scores` has a column for each class: logits or probabilities, as `kind` says."""

    kind: Kind
    scores: Floats | None = None
    predictions: Objects | None = None
    confidence: Floats | None = None
    class_names: list[str] | None = None

    @property
    def form(self) -> tuple[Any, ...]:
        """Outputs of one form can be joined, and each item is then judged as it would be alone."""
        columns = None if self.scores is None else (self.scores.shape[1], self.scores.dtype)
        are_numbers = None if self.predictions is None else all(name.isdecimal() for name in self.predictions)
        return self.kind, columns, are_numbers, tuple(self.class_names or ())

    @staticmethod
    def joined(parts: Sequence[Outputs | None]) -> Outputs | None:
        first, arrays = parts[0], ("scores", "predictions", "confidence")
        present = [name for name in arrays if getattr(first, name, None) is not None]
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
        return first and replace(first, **joined)

    def take(self, rows: Ints) -> Outputs:
        scores, predictions, confidence = (
            None if array is None else array[rows] for array in (self.scores, self.predictions, self.confidence)
        )
        return Outputs(self.kind, scores, predictions, confidence, self.class_names)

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
            f"The {kind} have shape {scores.shape}, but there are {count(len(ids), 'item')}. "
            "Give one row for each item, and one column for each class."
        )
    scores = scores.reshape(len(ids), -1)
    broken = ~np.isfinite(scores.max(axis=1))
    if broken.any():
        names = some(ids[row] for row in np.flatnonzero(broken))
        raise InputError(f"The {kind} of {names} are missing, NaN or infinite. Compute them again.")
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
    return Outputs(kind, scores)


def _are_probabilities(scores: Floats, expected: Kind | None) -> bool:
    """For scores between 0 and 1, which a few rows of logits may be by chance."""
    if expected == "probabilities" or scores.shape[1] == 1:
        return expected != "logits"
    return bool(np.allclose(scores.sum(axis=1), 1, atol=1e-5 if len(scores) < 4 and expected else 0.1))


def combine(
    ids: list[str], logits: Any, probabilities: Any, predictions: Any, confidence: Any, expected: Kind | None
) -> Outputs | None:
    if predictions is not None:
        predictions = np.array(as_text(_one_each(as_labels(predictions), "predictions", ids)), dtype=object)
        _refuse_gaps(~predictions.astype(bool), "prediction", ids)
    if logits is not None:
        return replace(from_scores(logits, "logits", ids, expected), predictions=predictions)
    if probabilities is not None:
        return replace(from_scores(probabilities, "probabilities", ids, expected), predictions=predictions)
    if confidence is not None:
        confidence = _one_each(as_floats(confidence, "confidence"), "confidence", ids)
        # Through float32, so that a rounded 0.95 ties with itself whichever type it came in.
        confidence = confidence.astype(np.float32).astype(np.float64)
        _refuse_gaps(~np.isfinite(confidence), "confidence", ids)
        return Outputs("confidence", None, predictions, confidence)
    return None if predictions is None else Outputs("predictions", None, predictions)


def _one_each(values: Objects, name: str, ids: list[str]) -> Objects:
    if values.shape != (len(ids),):
        raise InputError(f"{name} has shape {values.shape}, but there are {count(len(ids), 'item')}. Give one each.")
    return values


def _refuse_gaps(missing: Objects, name: str, ids: list[str]) -> None:
    if missing.any():
        raise InputError(f"The {name} of {some(ids[row] for row in np.flatnonzero(missing))} is missing. Fill it in.")
