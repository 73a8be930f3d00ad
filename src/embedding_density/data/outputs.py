"""A classifier's outputs, from arrays or from a table."""

import os
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..arrays import Floats, Ints, Objects, as_array, as_floats
from ..errors import InputError, count, some, warn
from .images import UnreadableImage, decode
from .items import Items, as_text, check_unique
from .tables import Table, read_table

Kind = Literal["logits", "probabilities", "confidence", "predictions"]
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

    def take(self, rows: Ints) -> "Outputs":
        arrays = {"scores": self.scores, "predictions": self.predictions, "confidence": self.confidence}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def logits(self) -> Floats:
        assert self.scores is not None
        scores = self.scores.astype(np.promote_types(self.scores.dtype, np.float32), copy=False)
        if self.kind == "probabilities":
            return np.log(np.maximum(scores, _SMALLEST_PROBABILITY))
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
    if expected != "logits":
        return True
    return scores.shape[1] > 1 and bool(
        np.allclose(scores.sum(axis=1), 1, atol=1e-5 if len(scores) < 4 else 0.02)
    )


def read_outputs(
    items: Items,
    *,
    logits: Any = None,
    probabilities: Any = None,
    predictions: Any = None,
    confidence: Any = None,
    expected: Kind | None = None,
) -> Outputs | None:
    """What the caller gave for these items, or else what came with them; None if nothing did."""
    is_table = isinstance(predictions, str | os.PathLike)
    if sum((logits is not None, probabilities is not None, is_table or confidence is not None)) > 1:
        raise InputError("Give only one of logits, probabilities, a predictions table and confidence.")
    if is_table:
        return _from_table(read_table(Path(predictions), key=("id", "path")), items, expected)
    if confidence is not None and predictions is None:
        raise InputError("confidence needs the predictions that it belongs to. Pass predictions= too.")
    if logits is None and probabilities is None and predictions is None:
        logits = items.logits
    return _combine(items.ids, logits, probabilities, predictions, confidence, expected)


def _combine(
    ids: list[str], logits: Any, probabilities: Any, predictions: Any, confidence: Any, expected: Kind | None
) -> Outputs | None:
    if predictions is not None:
        predictions = np.array(as_text(_one_each(as_array(predictions), "predictions", ids)), dtype=object)
        _refuse_gaps(predictions == None, "prediction", ids)  # noqa: E711
    if logits is not None:
        return replace(from_scores(logits, "logits", ids, expected), predictions=predictions)
    if probabilities is not None:
        return replace(from_scores(probabilities, "probabilities", ids, expected), predictions=predictions)
    if confidence is not None:
        confidence = _one_each(as_floats(confidence, "confidence"), "confidence", ids).astype(np.float64)
        _refuse_gaps(~np.isfinite(confidence), "confidence", ids)
        return Outputs("confidence", None, predictions, confidence)
    return None if predictions is None else Outputs("predictions", None, predictions)


def _one_each(values: Objects, name: str, ids: list[str]) -> Objects:
    if values.shape != (len(ids),):
        raise InputError(
            f"{name} has shape {values.shape}, but there are {count(len(ids), 'item')}. Give one each."
        )
    return values


def _refuse_gaps(missing: Objects, name: str, ids: list[str]) -> None:
    if missing.any():
        raise InputError(
            f"The {name} of {some(ids[row] for row in np.flatnonzero(missing))} is missing. Fill it in."
        )


def _from_table(table: Table, items: Items, expected: Kind | None) -> Outputs:
    def columns(prefix: str) -> list[str]:
        return [header for header in table.headers if header.lower().startswith(prefix)]

    score_columns = columns("logit_") or columns("prob_")
    if not score_columns and "prediction" not in table:
        raise InputError(
            f"{table.path} needs a prediction column, or columns logit_CLASS or prob_CLASS, "
            f"but has only {some(table.headers, 8)}."
        )
    scores = np.column_stack([table.numbers(name) for name in score_columns]) if score_columns else None
    predictions = np.array(table.text("prediction"), dtype=object) if "prediction" in table else None
    confidence = table.numbers("confidence") if "confidence" in table and scores is None else None
    has_output = ~np.isnan(scores).all(axis=1) if scores is not None else predictions != None  # noqa: E711
    rows = _rows_of_items(table, items, has_output)
    picked = [None if column is None else column[rows] for column in (scores, predictions, confidence)]
    as_logits = bool(columns("logit_"))
    outputs = _combine(
        items.ids, *((picked[0], None) if as_logits else (None, picked[0])), *picked[1:], expected
    )
    assert outputs
    names = [header.partition("_")[2] for header in score_columns]
    if len(names) == 1:
        if names != ["1"]:
            raise InputError(
                f"{table.path} has scores only for the class {names[0]!r}. Add a column for each class."
            )
        names = ["0", "1"]
    return replace(outputs, class_names=names or None)


def _rows_of_items(table: Table, items: Items, has_output: Objects) -> Ints:
    """Each item's row. A table may name items by id, or by any path that leads to their files."""
    key_columns = [name for name in ("id", "path") if name in table] or ["id"]
    readings: list[tuple[str, Callable[[str], str], list[Any]]] = []
    for name in key_columns:
        readings += [(name, str, items.ids), (name, _tidy, items.ids)]
        if isinstance(items.pictures, list):
            for root in (table.path.parent, Path()):
                readings.append(
                    (name, lambda path, root=root: os.path.abspath(root / _tidy(path)), items.pictures)
                )  # type: ignore[misc]
    best: tuple[list[str], Ints] | None = None
    for name, spell, wanted in readings:
        keys = table.keys(name)
        row_of = {spell(key): row for row, key in enumerate(keys)}
        rows = np.array([row_of.get(spell(key), -1) if isinstance(key, str) else -1 for key in wanted])
        if best is None or (rows >= 0).sum() > (best[1] >= 0).sum():
            best, spelled = (keys, rows), spell
        if (rows >= 0).all():
            break
    assert best
    keys, rows = best
    check_unique([spelled(key) for key in keys], str(table.path))
    extra = [keys[row] for row in np.setdiff1d(np.arange(len(keys)), rows)]
    uncovered = np.flatnonzero((rows < 0) | ~has_output[rows])
    # Nobody has a prediction for a file that cannot be read.
    if len(uncovered) == len(items) or any(_is_readable(items, position) for position in uncovered):
        unknown = f" It lists {some(extra, 3)}, which {items.name} does not have." if extra else ""
        raise InputError(
            f"{table.path} has no prediction for {count(len(uncovered), 'item')} of {items.name}: "
            f"{some(items.ids[position] for position in uncovered)}.{unknown} Give one row for each item."
        )
    if extra:
        warn(f"{table.path} has {count(len(extra), 'row')} for items that {items.name} lacks: {some(extra)}.")
    rows[uncovered] = np.delete(rows, uncovered)[0]  # a stand-in that is never read
    return rows


def _tidy(key: str) -> str:
    return unicodedata.normalize("NFC", key.strip().replace("\\", "/").removeprefix("./"))


def _is_readable(items: Items, position: int) -> bool:
    if (
        items.embeddings is not None
        or items.pictures is None
        or (picture := items.pictures[position]) is None
    ):
        return True
    try:
        decode(picture)
    except UnreadableImage:
        return False
    return True
