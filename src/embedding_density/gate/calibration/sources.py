"""Read a calibration's labeled items and the classifier's outputs for them, from one source or from several."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.classifier_outputs import Outputs
from ...data.items import Items, concat_items
from ...data.read_outputs import read_outputs
from ...data.selection import for_measuring
from ...data.sources.shards import SHARD_SUFFIXES
from ...data.sources.torch_dataset import is_data_loader
from ...data.storage.paths import is_path, locate
from ...data.tables.read import TABLE_SUFFIXES
from ...errors import InputError, pluralize, preview, warn
from ...index.base_set import BaseSet
from ...index.index import Index, unwrap
from .label_matching import require_labels

_SOURCE_SUFFIXES = (*TABLE_SUFFIXES, *SHARD_SUFFIXES, ".npz", ".json")


def read_labeled(base_set: BaseSet, source: Any, labels: Any, groups: Any) -> Items:
    """Read one source, and refuse it if it has no labels."""
    items = base_set.read(unwrap(source)).given(labels, groups=groups)
    require_labels(items)
    return for_measuring(items)


def read_calibration_set(
    base_set: BaseSet, source: Any, labels: Any, groups: Any, outputs: dict[str, Any] | None
) -> tuple[Items, Outputs | None]:
    """Read the items, and the outputs unless those are None because a classifier will run.

    With several sources, `predictions` may be one table for each. Other values are for all items together.
    """
    if not _are_several(source, may_be_texts=labels is not None and base_set.modality == "text"):
        items = read_labeled(base_set, source, labels, groups)
        return items, _read_needed(items, outputs) if outputs else None
    # A pattern must not see the prefix that the ids may get.
    pattern, groups = (groups, None) if isinstance(groups, str | re.Pattern) else (None, groups)
    parts = [base_set.read(unwrap(each)).given(None, groups=pattern) for each in source]
    if labels is None:
        parts = [read_labeled(base_set, part, None, None) for part in parts]
    own = _outputs_of_each(parts, outputs) if outputs else None
    kept = _latest_rows(parts)
    items = _join([part.take(rows) for part, rows in zip(parts, kept, strict=True)]).given(labels, groups=groups)
    if own:
        return items, _join_outputs([each.take(np.array(rows, int)) for each, rows in zip(own, kept, strict=True)])
    return items, _read_needed(items, outputs) if outputs else None


def _read_needed(items: Items, outputs: dict[str, Any]) -> Outputs | None:
    return read_outputs(items, needed=np.array(list(map(bool, items.labels))) if items.labels else True, **outputs)


def _are_several(source: Any, *, may_be_texts: bool) -> bool:
    """Tell a list of sources from a list of items."""

    def is_source(each: Any) -> bool:
        if is_path(each):
            return not may_be_texts and (os.fspath(each).lower().endswith(_SOURCE_SUFFIXES) or os.path.isdir(each))
        is_item = isinstance(each, Sequence | dict) or hasattr(each, "dtype")
        is_dataset = hasattr(each, "__getitem__") and not is_item
        return isinstance(each, Items | Index) or is_data_loader(each) or is_dataset

    return isinstance(source, list | tuple) and any(map(is_source, source[:8]))


def _outputs_of_each(parts: list[Items], outputs: dict[str, Any]) -> list[Outputs] | None:
    """Read each source's own outputs: its table, or else the logits in its file. None if they are given for all."""
    tables = outputs["predictions"]
    if not (isinstance(tables, list | tuple) and all(map(_is_table, tables))):
        if any(value is not None for value in outputs.values()) or all(part.logits is None for part in parts):
            return None
        tables = [None] * len(parts)
    if len(tables) != len(parts):
        raise InputError(f"Give `predictions` once, or once for each of the {len(parts)} sources.")
    found = [_read_needed(part, {"predictions": table}) for part, table in zip(parts, tables, strict=True)]
    if lacking := [part.name for part, each in zip(parts, found, strict=True) if each is None]:
        raise InputError(f"There are no logits in {preview(lacking)}. Give outputs for every source.")
    return [each for each in found if each]


def _is_table(value: Any) -> bool:
    return is_path(value) and locate(value).suffix.lower() in TABLE_SUFFIXES


def _latest_rows(parts: list[Items]) -> list[list[int]]:
    """List each source's rows, without the files that a later source labels again."""
    later: set[str] = set()
    kept: list[list[int]] = []
    for part in reversed(parts):
        contents = part.contents if isinstance(part.contents, list) else [None] * len(part)
        files = [os.path.normpath(content) if isinstance(content, str) else "" for content in contents]
        kept.insert(0, [row for row, file in enumerate(files) if file not in later])
        later |= {file for file, label in zip(files, part.labels or (), strict=False) if file and label}
    if repeats := sum(map(len, parts)) - sum(map(len, kept)):
        warn(f"More than one source lists {pluralize(repeats, 'file')}. The last source's label counts.")
    return kept


def _join(parts: list[Items]) -> Items:
    """Concatenate sources. If their ids clash, each gets its source's number and name as a prefix."""
    parts = [part for part in parts if len(part)]
    unnamed = [part.name for part in parts if part.groups is None]
    if unnamed and any(part.groups for part in parts):
        raise InputError(f"Some sources name their groups, but not {preview(unnamed)}. Name them in all or in none.")
    if len({name for part in parts for name in part.ids}) < sum(map(len, parts)):
        for number, part in enumerate(parts):
            prefix = f"{number + 1}-{part.origin.name if part.origin else 'source'}::"
            parts[number] = replace(part, ids=[prefix + name for name in part.ids])
    if len({(part.integer_labels, tuple(part.class_names or ())) for part in parts}) > 1:
        parts = list(map(_with_named_labels, parts))
    items = concat_items(parts)
    if items.contents is None and items.embeddings is None:
        raise InputError("Some sources hold only embeddings, and others do not. Give sources of one kind.")
    return items


def _with_named_labels(part: Items) -> Items:
    """Spell a data set's class numbers as its class names, since another source may number them differently."""
    if not (part.integer_labels and part.class_names):
        return replace(part, class_names=None)
    names = {str(number): name for number, name in enumerate(part.class_names)}
    labels = [label and names.get(label, label) for label in part.labels or ()]
    return replace(part, labels=labels, integer_labels=False, class_names=None)


def _join_outputs(parts: list[Outputs]) -> Outputs | None:
    """Concatenate the sources' outputs, with named columns in the first one's order."""
    order, aligned = parts[0].class_names, []
    for part in parts:
        if order and part.class_names and part.scores is not None and sorted(part.class_names) == sorted(order):
            part = replace(part, scores=part.scores[:, list(map(part.class_names.index, order))], class_names=order)
        rows = len(np.asarray(part.predictions if part.scores is None else part.scores))
        aligned.append(replace(part, problems=np.full(rows, None) if part.problems is None else part.problems))
    forms = {
        (part.kind, np.asarray(part.scores).shape[1:], part.predictions is None, tuple(part.class_names or ()))
        for part in aligned
    }
    if len(forms) > 1:
        raise InputError("The sources' outputs differ in their kind or their classes. Give the same for each.")
    return Outputs.concat(aligned)
