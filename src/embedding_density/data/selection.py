"""Which reviewed labels serve which purpose: a random sample can certify a gate, and the rest is for the index."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..arrays import Bools
from ..errors import InputError, pluralize, warn
from .items import Items
from .labels import NO_CLASS, Label
from .tables.read import Table

# The values of a labels file's `selection` column. A row of the sample is only picked if it was labeled out of turn.
RANDOM, DOUBTFUL, PICKED = "random", "doubtful", "picked"
_HOW_TO_SAMPLE = "Predict with `audit_rate=0.1`, and label with the review command, which begins with a random sample."


def _columns(items: Items, *names: str) -> Table | None:
    """Get these carried columns of the items, if they have them all."""
    carried = {name.lower(): column for name, column in items.carried.items()}
    return (
        Table(items.name, pa.table({name: carried[name] for name in names})) if carried.keys() >= set(names) else None
    )


def is_selection(cells: Iterable[Label]) -> bool:
    """Tell whether a `selection` column is that of a labels file, and no namesake."""
    values = {cell.lower() for cell in cells if cell}
    return bool(values) and values <= {RANDOM, DOUBTFUL, PICKED}


def random_rows(items: Items) -> Bools | None:
    """Mark the random sample among reviewed items. It is None for a source that is no labels file."""
    cells = table.text("selection") if (table := _columns(items, "selection")) else []
    return np.array([(cell or "").lower() == RANDOM for cell in cells]) if is_selection(cells) else None


def _is_biased(items: Items) -> Bools:
    """Mark the items that were chosen for review in a way that is no random sample of the traffic."""
    if (is_random := random_rows(items)) is not None:
        return ~is_random
    # A table of decisions, to which someone has added labels.
    table = _columns(items, "accepted", "sampled", "reason")
    if table is None:
        return np.zeros(len(items), bool)
    accepted, sampled = table.flags("accepted"), table.flags("sampled")
    if accepted.all() or not accepted.any():
        return np.ones(len(items), bool)
    labels = zip(items.labels or [None] * len(items), table.text("reason"), strict=True)
    is_whole = (accepted & ~sampled).any() and all(label or reason == "unreadable" for label, reason in labels)
    return np.zeros(len(items), bool) if is_whole else ~sampled


def for_measuring(items: Items) -> Items:
    """Remove the labels that would bias a certificate or an evaluation.

    A sampled item that was skipped counts as a mistake, since it is the hard ones that get skipped.
    """
    is_biased = _is_biased(items)
    if not is_biased.any() and random_rows(items) is None:
        return items
    if is_biased.all():
        raise InputError(
            f"No labels in {items.name} are a random sample, so they would give a false certificate. {_HOW_TO_SAMPLE}"
        )
    given: list[Label] = items.labels or [None] * len(items)
    if biased := sum(bool(label) for label, is_out in zip(given, is_biased, strict=True) if is_out):
        warn(f"Left out {pluralize(biased, 'label')} of {items.name}: not drawn at random, and so only for the index.")
    if skipped := sum(not label for label, is_out in zip(given, is_biased, strict=True) if not is_out):
        warn(
            f"The random sample in {items.name} has no label for {pluralize(skipped, 'item')}. "
            "Each counts as a mistake until it has one."
        )
    labels = [None if is_out else label or NO_CLASS for label, is_out in zip(given, is_biased, strict=True)]
    return replace(items, labels=labels, withheld=int(is_biased.sum()))
