"""Read the classifier outputs that a caller gives as arrays, frames or a table file, and match them to the items."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Bools, Ints, as_floats
from ..errors import InputError, pluralize, preview, warn
from .classifier_outputs import Kind, Outputs, from_predictions, from_scores, with_predictions
from .contents import fetch, to_model_input
from .images.decode import Unreadable
from .items import Items, check_unique
from .storage.paths import is_path, locate
from .tables.data_frames import named_columns, row_names
from .tables.read import Table, as_column, read_table

_OUTPUT_COLUMNS = ("logit_", "prob_", "prediction")


def read_outputs(
    items: Items,
    *,
    logits: Any = None,
    probabilities: Any = None,
    predictions: Any = None,
    confidence: Any = None,
    expected: Kind | None = None,
    needed: Bools | bool = True,
) -> Outputs | None:
    """Read the outputs that the caller gave, or else those that came with the source, or else None.

    Rows that have ids are matched by them. A table must cover the items that are `needed`, and its group column sets
    `items.groups` unless they have some. `expected` is the kind of outputs that the gate was calibrated with.
    """
    items.check_order_known(logits, probabilities, predictions, confidence)
    frame = named_columns(predictions) if not isinstance(predictions, list | Mapping) else None
    is_table = is_path(predictions) or any(name.lower().startswith(_OUTPUT_COLUMNS) for name in frame or ())
    if sum((logits is not None, probabilities is not None, is_table or confidence is not None)) > 1:
        raise InputError("Give only one of logits, probabilities, a predictions table and confidence.")
    if is_path(predictions):
        return _from_table(read_table(locate(predictions), key=("id", "path")), items, expected, needed)
    if confidence is not None and predictions is None:
        raise InputError("confidence needs the predictions that it belongs to. Pass predictions= too.")
    if is_table:
        return _from_table(_as_table(predictions, "", items), items, expected, needed)
    if logits is None and probabilities is None:
        if predictions is not None:
            return from_predictions(predictions, confidence, items.ids)
        if (logits := items.logits) is None:
            return None
    scores, prefix = (probabilities, "prob_") if logits is None else (logits, "logit_")
    if named_columns(scores) or row_names(scores, items.ids):
        outputs = _from_table(_as_table(scores, prefix, items), items, expected, needed)
    else:
        outputs = from_scores(scores, "probabilities" if logits is None else "logits", items.ids, expected)
    return with_predictions(outputs, predictions, items.ids)


def _as_table(frame: Any, prefix: str, items: Items) -> Table:
    """Convert a data frame to the `Table` that it would be on disk.

    With a `prefix`, the frame holds scores: its columns are taken as class names, unless some are already prefixed.
    """
    columns = named_columns(frame)
    if columns is None:
        scores = as_floats(frame, "The scores")
        columns = {"1": scores} if scores.ndim == 1 else {str(number): each for number, each in enumerate(scores.T)}
    keys = {name: as_column(list(columns.pop(name))) for name in list(columns) if name.lower() in ("id", "path")}
    groups = {
        name: as_column(list(columns.pop(name))) for name in list(columns) if name.lower() == "group" and not prefix
    }
    if prefix and not any(name.lower().startswith(_OUTPUT_COLUMNS[:2]) for name in columns):
        columns = {prefix + name: column for name, column in columns.items()}
    arrays = {
        name: as_column(list(column))
        if name.lower() == "prediction"
        else np.ravel(as_floats(column, f"The column {name!r}"))
        for name, column in columns.items()
        if name.lower().startswith(_OUTPUT_COLUMNS) or name.lower() == "confidence"
    }
    arrays |= groups | (keys or {"id": row_names(frame, items.ids) or items.ids})
    if len(lengths := set(map(len, arrays.values()))) > 1:
        rows = max(lengths - {len(items)})
        raise InputError(
            f"The frame has {pluralize(rows, 'row')}, but there are {pluralize(len(items), 'item')}. Give one each."
        )
    return Table("The frame", pa.table(arrays))


def _from_table(table: Table, items: Items, expected: Kind | None, needed: Bools | bool) -> Outputs:
    """Read outputs, in the items' order, from the columns logit_CLASS, prob_CLASS, prediction and confidence."""
    logit_columns, probability_columns = (
        [header for header in table.headers if header.lower().startswith(prefix)] for prefix in ("logit_", "prob_")
    )
    score_columns = logit_columns or probability_columns
    predictions = np.array(table.text("prediction"), dtype=object) if "prediction" in table else None
    if not score_columns and predictions is None:
        raise InputError(
            f"{table.path} needs a prediction column, or columns logit_CLASS or prob_CLASS, "
            f"but has only {preview(table.headers, 8)}."
        )
    scores = [table.numbers(name) for name in score_columns]
    rows = _rows_of_items(table, items, needed)
    predictions = None if predictions is None else predictions[rows]
    if "group" in table and items.groups is None:
        items.given(None, groups=np.array(table.text("group"), object)[rows])
    if not scores:
        confidence = table.numbers("confidence")[rows] if "confidence" in table else None
        return from_predictions(predictions, confidence, items.ids)
    kind: Kind = "logits" if logit_columns else "probabilities"
    outputs = from_scores(np.column_stack(scores)[rows], kind, items.ids, expected)
    outputs = with_predictions(outputs, predictions, items.ids)
    names = [header.partition("_")[2] for header in score_columns]
    if len(names) == 1 and names != ["1"]:
        raise InputError(f"{table.path} has scores only for the class {names[0]!r}. Add a column for each class.")
    return replace(outputs, class_names=["0", "1"] if names == ["1"] else names)


def _rows_of_items(table: Table, items: Items, needed: Bools | bool) -> Ints:
    """Find each item's row in the table. A needed item without one is an error, and extra rows a warning."""
    matches = []
    for keys, rows in _candidate_matches(table, items):
        matches.append((keys, rows))
        if (rows >= 0).all():
            break
    keys, rows = max(matches, key=lambda match: (match[1] >= 0).sum())
    check_unique(keys, str(table.path))
    extra = [keys[row] for row in np.setdiff1d(np.arange(len(keys)), rows)]
    uncovered = np.flatnonzero((rows < 0) & needed).tolist()
    # Nobody has a prediction for a file that cannot be read.
    if any(_is_readable(items, position) for position in uncovered):
        unknown = f" It lists {preview(extra, 3)}, which {items.name} does not have." if extra else ""
        raise InputError(
            f"{table.path} has no prediction for {pluralize(len(uncovered), 'item')} of {items.name}: "
            f"{preview(items.ids[position] for position in uncovered)}.{unknown} Give one row for each item."
        )
    if extra:
        warn(f"{table.path} has {pluralize(len(extra), 'row')} for items that {items.name} lacks: {preview(extra)}.")
    if (rows < 0).all():
        raise InputError(
            f"No {items.modality} in {items.name} can be read, and {table.path} has no prediction for any."
        )
    return np.where(rows < 0, rows.max(), rows)  # any row will do for an item that is not needed


def _candidate_matches(table: Table, items: Items) -> Iterator[tuple[list[str], Ints]]:
    """Yield ways to match the table to the items, each as the table's keys and each item's row or -1.

    Strictest first: by id as written, by normalized id, then by any path to the item's file.
    """
    ways: list[tuple[Callable[[str], str], Sequence[Any]]] = [(str, items.ids), (normalize_id, items.ids)]
    if isinstance(items.contents, list) and isinstance(table.path, Path) and items.modality == "image":
        ways += [(partial(_absolute, root), items.contents) for root in (table.path.parent, Path())]
    for column in [name for name in ("id", "path") if name in table] or ["id"]:
        for spell, wanted in ways:
            keys = list(map(spell, table.keys(column)))
            row_of = {key: row for row, key in enumerate(keys)}
            yield keys, np.array([row_of.get(spell(key), -1) if isinstance(key, str) else -1 for key in wanted])


def _absolute(root: Path, key: str) -> str:
    return os.path.abspath(root / normalize_id(key))


def normalize_id(key: str) -> str:
    """Undo what tools do to ids: spaces, backslashes, a leading "./", a trailing ".0", decomposed accents."""
    return unicodedata.normalize("NFC", key.strip().replace("\\", "/").removeprefix("./").removesuffix(".0"))


def _is_readable(items: Items, position: int) -> bool:
    if items.embeddings is not None or items.contents is None or (content := items.contents[position]) is None:
        return True
    try:
        to_model_input(fetch(content))
    except Unreadable, OSError:
        return False
    return True


def given_outputs(logits: Any, probabilities: Any, predictions: Any, confidence: Any) -> dict[str, Any]:
    """Bundle a public call's four arguments for outputs, as `read_outputs` takes them."""
    return {"logits": logits, "probabilities": probabilities, "predictions": predictions, "confidence": confidence}
