"""The report's galleries: a few items worth a look, each beside its nearest base items."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..data.contents import Content, Text, fetch, storable_text
from ..data.images.decode import Unreadable, thumbnail
from ..data.labels import Label
from ..data.tables.results import NearestItems
from ..errors import InputError, preview
from ..gate.decisions import Decisions
from ..gate.drift.result import UnfamiliarItems
from ..index.base_set import BaseSet
from .text import percent

_MAX_CARDS = 6
_MAX_NEIGHBORS = 4
_MAX_CHARACTERS = 400


@dataclass(frozen=True)
class Tile:
    """One item as a thumbnail or a short text, with a caption. If it has neither, `placeholder` is shown."""

    name: str
    caption: str
    jpeg: bytes | None
    placeholder: str
    text: str | None = None


@dataclass(frozen=True)
class Card:
    """One item with the facts of its decision, beside its nearest base items."""

    item: Tile
    reason: str | None
    facts: list[str]
    neighbors: list[Tile]


def make_tile(name: str, caption: str, content: Content | None) -> Tile:
    """Fetch an item and make its tile. An item that cannot be read gets the error as its placeholder."""
    try:
        fetched = None if content is None else fetch(content)
        if isinstance(fetched, Text):
            return Tile(name, caption, None, name, _shorten(storable_text(fetched)))
        return Tile(name, caption, None if fetched is None else thumbnail(fetched), name)
    except (Unreadable, OSError, InputError) as error:
        return Tile(name, caption, None, f"{name}: {error}")


def _shorten(passage: str) -> str:
    excess = len(passage) - _MAX_CHARACTERS
    note = f"\N{HORIZONTAL ELLIPSIS} [{excess:,} more characters]"
    return passage[:_MAX_CHARACTERS] + note if excess > 40 else passage


def _neighbor_tiles(base_set: BaseSet, nearest: NearestItems, item: int) -> list[Tile]:
    """Make the tiles of an item's nearest base items, captioned with their label and distance."""
    rows = nearest.rows[item, :_MAX_NEIGHBORS]
    names, labels = (column.take(rows).to_pylist() for column in (nearest.base_ids, nearest.base_labels))
    return [
        make_tile(name, f"{distance:.3f}" if label is None else f"{label} \N{MIDDLE DOT} {distance:.3f}", file)
        for name, label, distance, file in zip(
            names, labels, nearest.distances[item], base_set.previews(rows), strict=False
        )
    ]


def _lowest(values: Floats, among: Bools) -> Ints:
    """Find the few rows `among` that have the lowest values, lowest first."""
    rows = np.flatnonzero(among)
    return rows[np.argsort(values[rows], kind="stable")[:_MAX_CARDS]]


def pick_from_decisions(
    base_set: BaseSet, decisions: Decisions, labels: list[Label] | None, mistakes: Ints | None
) -> dict[str, list[Card]]:
    """Pick the decisions worth a look, and return the cards of each gallery by its title.

    They are those nearest the threshold, those farthest from the base set, and those that the neighbors disagree with.
    Given the rows of the accepted `mistakes`, the most confident of those come first.
    """
    readable, accepted, confidence = decisions.reason != "unreadable", decisions.accepted, decisions.confidence
    # Items that another rule refused may lie far above the threshold.
    below = readable & ~accepted & (confidence < confidence[accepted].min(initial=np.inf))
    picks = {
        "Accepted, nearest the threshold": _lowest(confidence, accepted),
        "Rejected, nearest the threshold": _lowest(-confidence, below),
        "Corrected and accepted, least confident": _lowest(
            confidence, accepted & (decisions.prediction != decisions.original_prediction)
        ),
        "Farthest from the base set": _lowest(decisions.support, readable),
        "The neighbors favor another class": _lowest(decisions.vote, decisions.suggested_label != None),  # noqa: E711
    }
    if mistakes is not None:
        surest = mistakes[np.argsort(-confidence[mistakes])[: 2 * _MAX_CARDS]]
        picks = {"The most confident of the accepted mistakes": surest, **picks}

    def card(row: int) -> Card:
        answer, original = decisions.prediction[row], decisions.original_prediction[row]
        facts = [f"predicted {answer}" if answer == original else f"corrected from {original} to {answer}"]
        facts += [f"labeled {labels[row]}"] if labels and labels[row] else []
        facts += [f"confidence {confidence[row]:.3f}", f"familiarity {decisions.familiarity[row]:.3f}"]
        facts += [] if np.isnan(decisions.vote[row]) else [f"neighbors' vote {percent(decisions.vote[row])}"]
        facts += [] if decisions.suggested_label[row] is None else [f"they suggest {decisions.suggested_label[row]}"]
        if len(candidates := decisions.candidate_lists[row].as_py()) > 1:
            facts.append(f"candidates {preview(candidates)}")
        tile = make_tile(
            decisions.id[row], "this item", None if decisions.contents is None else decisions.contents[row]
        )
        return Card(tile, decisions.reason[row], facts, _neighbor_tiles(base_set, decisions.nearest_items, row))

    return {title: [card(int(row)) for row in rows] for title, rows in picks.items() if len(rows)}


def make_unfamiliar_cards(base_set: BaseSet, worst: UnfamiliarItems) -> list[Card]:
    """Make a card for each of a drift test's most unfamiliar items."""
    return [
        Card(
            make_tile(name, "this item", picture),
            None,
            [f"familiarity {worst.familiarity[row]:.3f}"],
            _neighbor_tiles(base_set, worst.nearest_items, row),
        )
        for row, (name, picture) in enumerate(zip(worst.ids, worst.contents, strict=True))
    ]
