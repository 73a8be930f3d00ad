"""Which reviewed labels serve which purpose: a random sample can certify a gate, and the rest is for the index."""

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


def _is_random(items: Items) -> Bools | None:
    """Mark the random sample among reviewed items. It is None for a source that is no labels file."""
    table = _columns(items, "selection", "digest")
    return None if table is None else np.array([(cell or "").lower() == RANDOM for cell in table.text("selection")])


def _is_biased(items: Items) -> Bools:
    """Mark the items that were chosen for review in a way that is no random sample of the traffic."""
    if (is_random := _is_random(items)) is not None:
        return ~is_random
    # A table of decisions, to which someone has added labels.
    table = _columns(items, "accepted", "sampled", "digest")
    if table is None:
        return np.zeros(len(items), bool)
    accepted, sampled = table.flags("accepted"), table.flags("sampled")
    if accepted.all() or not accepted.any():
        return np.ones(len(items), bool)
    labels = zip(items.labels or [None] * len(items), table.text("digest"), strict=True)
    is_whole = (accepted & ~sampled).any() and all(label or not digest for label, digest in labels)
    return np.zeros(len(items), bool) if is_whole else ~sampled


def for_measuring(items: Items) -> Items:
    """Remove the labels that would bias a certificate or an evaluation.

    A sampled item that was skipped counts as a mistake, since it is the hard ones that get skipped.
    """
    is_biased = _is_biased(items)
    if not is_biased.any() and _is_random(items) is None:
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


def for_indexing(items: Items) -> Items:
    """Select the rows of a labels file that have a class, and are not kept for calibration."""
    is_random = _is_random(items)
    if is_random is None:
        return items
    rows = [row for row, label in enumerate(items.labels or ()) if label not in (None, NO_CLASS) and not is_random[row]]
    kept = f"{pluralize(int(is_random.sum()), 'row')} of the random sample, which only calibration may use"
    if not rows:
        raise InputError(f"{items.name} has no labeled row for the index, beside {kept}. Review more items.")
    if left := len(items) - len(rows):
        warn(f"Left out of {items.name}: {kept}, and {left - is_random.sum():,} with no class.")
    return items.take(rows)
