"""Picking the few items worth a look, each beside its nearest base items."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..data.contents import Content, Text, fetch
from ..data.images.decode import Unreadable, thumbnail
from ..data.labels import Label
from ..data.tables.results import NearestItems
from ..errors import InputError
from ..gate.drift.result import Unfamiliar
from ..gate.predict import Decisions
from ..index.base_set import BaseSet
from .text import percent

_ITEMS = 6
_NEIGHBORS = 4
_SIDE = 128
_SHOWN_CHARACTERS = 400


@dataclass(frozen=True)
class Tile:
    """`absence` says why there is neither a picture nor a text."""

    name: str
    caption: str
    jpeg: bytes | None
    absence: str
    text: str | None = None


@dataclass(frozen=True)
class Card:
    item: Tile
    reason: str | None
    facts: list[str]
    neighbors: list[Tile]


@dataclass(frozen=True)
class Gallery:
    title: str
    cards: list[Card]


def tile_of(name: str, caption: str, content: Content | None) -> Tile:
    try:
        fetched = None if content is None else fetch(content)
        if isinstance(fetched, Text):
            text = fetched.storable()
            if len(text) > _SHOWN_CHARACTERS + 40:
                text = (
                    f"{text[:_SHOWN_CHARACTERS]}\N{HORIZONTAL ELLIPSIS} "
                    f"[{len(text) - _SHOWN_CHARACTERS:,} more characters]"
                )
            return Tile(name, caption, None, name, text)
        return Tile(name, caption, None if fetched is None else thumbnail(fetched, _SIDE), name)
    except (Unreadable, OSError, InputError) as error:
        return Tile(name, caption, None, f"{name}: {error}")


def _neighbor_tiles(index: BaseSet, nearest: NearestItems, item: int) -> list[Tile]:
    rows = nearest.rows[item, :_NEIGHBORS]
    names, labels = (column.take(rows).to_pylist() for column in (nearest.base_ids, nearest.base_labels))
    return [
        tile_of(name, f"{distance:.3f}" if label is None else f"{label} \N{MIDDLE DOT} {distance:.3f}", file)
        for name, label, distance, file in zip(
            names, labels, nearest.distances[item], index.verified_contents(rows), strict=False
        )
    ]


def _lowest(values: Floats, among: Bools, number: int = _ITEMS) -> Ints:
    rows = np.flatnonzero(among)
    return rows[np.argsort(values[rows], kind="stable")[:number]]


def of_decisions(index: BaseSet, decided: Decisions, labels: list[Label] | None, mistakes: Any) -> list[Gallery]:
    readable, accepted, confidence = decided.reason != "unreadable", decided.accepted, decided.confidence
    # Items that another rule refused may lie far above the threshold.
    below = readable & ~accepted & (confidence < confidence[accepted].min(initial=np.inf))
    picks = {
        "Accepted, nearest the threshold": _lowest(confidence, accepted),
        "Rejected, nearest the threshold": _lowest(-confidence, below),
        "Farthest from the base set": _lowest(decided.support, readable),
        "The neighbors favor another class": _lowest(decided.vote, decided.suggested_label != None),  # noqa: E711
    }
    if mistakes is not None:
        surest = mistakes[np.argsort(-confidence[mistakes])[: 2 * _ITEMS]]
        picks = {"The most confident of the accepted mistakes": surest, **picks}

    def card(row: int) -> Card:
        facts = [f"predicted {decided.prediction[row]}"]
        facts += [f"labeled {labels[row]}"] if labels and labels[row] else []
        facts += [f"confidence {confidence[row]:.3f}", f"familiarity {decided.familiarity[row]:.3f}"]
        facts += [] if np.isnan(decided.vote[row]) else [f"neighbors' vote {percent(decided.vote[row])}"]
        facts += [] if decided.suggested_label[row] is None else [f"they suggest {decided.suggested_label[row]}"]
        tile = tile_of(decided.id[row], "this item", None if decided.contents is None else decided.contents[row])
        return Card(tile, decided.reason[row], facts, _neighbor_tiles(index, decided.nearest_items, row))

    return [Gallery(title, [card(int(row)) for row in rows]) for title, rows in picks.items() if len(rows)]


def of_unfamiliar(index: BaseSet, worst: Unfamiliar) -> Gallery:
    cards = [
        Card(
            tile_of(name, "this item", picture),
            None,
            [f"familiarity {worst.familiarity[row]:.3f}"],
            _neighbor_tiles(index, worst.nearest_items, row),
        )
        for row, (name, picture) in enumerate(zip(worst.ids, worst.contents, strict=True))
    ]
    return Gallery("The most unfamiliar items", cards)
