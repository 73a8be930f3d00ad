"""Match labels, from a file, a frame, a dictionary or a list, to the rows of tables of decisions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...data.labels import Label, label_column, read_labels, without_missing
from ...data.read_outputs import normalize_id
from ...data.storage.paths import is_path
from ...data.tables.data_frames import named_columns, row_names
from ...data.tables.decision_tables import DecisionTables, from_columns
from ...data.tables.label_studio import read_export
from ...data.tables.read import Table, read_table
from ...errors import InputError, preview


def match_labels(tables: DecisionTables, labels: Any) -> tuple[list[Label], bool]:
    """Find each row's label: in `labels`, or else in the tables' own column. Also tell whether `review` chose them."""
    if labels is None and "label" not in tables:
        raise InputError(f"There is no 'label' column in {tables.name}. Add one, or give the labels with `labels`.")
    own = without_missing(tables.text("label"))
    if labels is None:
        return own, False
    if table := _as_table(labels):
        given = _from_table(tables, table)
    else:
        given = read_labels(labels, tables.ids).texts
        if isinstance(labels, Mapping) or row_names(labels, tables.ids):
            _check_unambiguous(tables, given)
    return [label or earlier for label, earlier in zip(given, own, strict=True)], bool(table and "selection" in table)


def _as_table(labels: Any) -> Table | None:
    """Read labels that come with an `id` column."""
    if is_path(labels):
        path = Path(labels)
        return read_export(path) if path.suffix.lower() == ".json" else read_table(path, key=("id",))
    columns = named_columns(labels) or {}
    return from_columns(labels, "labels") if "id" in columns and label_column(columns) else None


def _from_table(tables: DecisionTables, table: Table) -> list[Label]:
    """Match a table's labels by their digests and, where they have none, by their ids."""
    labels = without_missing(table.text((label_column(table.headers) or "label").lower()))
    digests = table.text("digest") if "digest" in table else [None] * table.size
    by_digest, by_id = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for name, digest, label in zip(table.keys("id"), digests, labels, strict=True):
        if label:
            found = by_digest[digest] if digest else by_id[normalize_id(name)]
            found.add(label)
            if len(found) > 1:
                raise InputError(f"{table.path} labels {name!r} both as {preview(sorted(found))}. Keep one.")
    named = _look_up(by_id, map(normalize_id, tables.ids))
    if by_id and not by_digest and not any(named):
        raise InputError(f"{table.path} has the ids {preview(by_id, 3)}, but the rows are {preview(tables.ids, 3)}.")
    _check_unambiguous(tables, named)
    return [label or other for label, other in zip(_look_up(by_digest, tables.digests), named, strict=True)]


def _look_up(labels: dict[str, set[str]], keys: Iterable[str]) -> list[Label]:
    return [min(labels[key]) if key in labels else None for key in keys]


def _check_unambiguous(tables: DecisionTables, labels: list[Label]) -> None:
    """Refuse labels by id, if the id of a marked row is also that of another item."""
    items = defaultdict(set)
    for name, digest in zip(tables.ids, tables.digests, strict=True):
        items[name].add(digest)
    rows = zip(tables.ids, tables.marked, labels, strict=True)
    if shared := sorted({name for name, is_marked, label in rows if is_marked and label and len(items[name]) > 1}):
        raise InputError(
            f"In {tables.name}, different items have the ids {preview(shared, 3)}, so an id cannot say which one a "
            "label is for. Copy the digest column into the labels, or add a label column to each table."
        )
