"""The reports' galleries: the cards of the items to look at, with their pictures and those of their neighbors."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from .. import progress
from ..arrays import Ints
from ..data.contents import Content
from ..data.labels import Label
from ..data.tables.results import NearestItems
from ..gate.decisions import Decisions
from ..gate.drift.result import NO_PREDICTION, Examples
from ..gate.spec import GateSpec
from ..index.base_set import BaseSet
from ..index.sources import evenly_spaced
from ..scores.familiarity import familiarity
from .cards import Card, CardMaker
from .previews import make_preview

# A page holds its pictures, so these bound its size, to about 30 MB.
MAX_REJECTED, MAX_OTHERS = 500, 100
_MISTAKES = "accepted but wrong"
_MAX_NEIGHBORS = 3
_PICTURE_SIDE = 448
_THREADS, _BASE_BATCH_SIZE = 4, 16


@dataclass(frozen=True)
class Gallery:
    """Cards, and the previews of the base items that they name, by id."""

    cards: list[Card]
    base: dict[str, dict[str, str]]
    has_filters: bool


class _Pick(NamedTuple):
    """The rows that are shown of one kind, out of `total`. `which` says how they were chosen, if not all are."""

    kind: str
    rows: Ints
    total: int
    which: str

    def __str__(self) -> str:
        if len(self.rows) == self.total:
            return f"all {self.total:,} {self.kind}"
        return f"{len(self.rows):,} of the {self.total:,} {self.kind} ({self.which})"


def _pick(decisions: Decisions, mistakes: Ints) -> list[_Pick]:
    """Choose the rows to show, in their order on the page."""
    order = np.argsort(decisions.confidence, kind="stable")
    is_unreadable, is_mistake = decisions.reason == "unreadable", np.isin(np.arange(len(decisions)), mistakes)
    wrong, rejected, accepted = (
        order[kind[order]]
        for kind in (is_mistake, ~decisions.accepted & ~is_unreadable, decisions.accepted & ~is_mistake)
    )
    unreadable, spread = np.flatnonzero(is_unreadable), evenly_spaced(len(rejected), min(len(rejected), MAX_REJECTED))
    picks = [
        _Pick(_MISTAKES, wrong[::-1][:MAX_OTHERS], len(wrong), "the most confident"),
        _Pick("rejected", rejected[spread], len(rejected), "evenly spread by confidence"),
        _Pick("unreadable", unreadable[:MAX_OTHERS], len(unreadable), "the first"),
        _Pick("accepted", accepted[:MAX_OTHERS], len(accepted), "the least confident"),
    ]
    return [pick for pick in picks if pick.total]


def of_decisions(
    spec: GateSpec, base_set: BaseSet, decisions: Decisions, labels: list[Label] | None, mistakes: Ints
) -> tuple[Gallery, str]:
    """Make the gallery of decisions, with the accepted `mistakes` first, and a sentence that says what it holds."""
    picks, maker = _pick(decisions, mistakes), CardMaker(spec)
    kinds, rows = (
        [pick.kind for pick in picks for _ in pick.rows],
        [row for pick in picks for row in pick.rows.tolist()],
    )
    shown, cards = decisions[np.array(rows, int)], []
    for position, kind, row in zip(rows, kinds, shown, strict=True):
        tags = {kind, row["reason"]}
        tags |= {"corrected"} if row["prediction"] != row["original_prediction"] else set()
        tags |= {"neighbors favor another class"} if row["suggested_label"] is not None else set()
        label = labels[position] if labels else None
        graded = {"label": label and maker.full_title(label), "is_wrong": kind == _MISTAKES}
        cards.append(maker.card(row) | graded | {"tags": sorted(tags)})
    sentence = f"This page has {'; '.join(map(str, picks)) or 'no items'}. Each comes with its nearest base items."
    if len(rows) < len(decisions):
        sentence += " The table of decisions has every item, and the review command shows every rejected one."
    return _with_previews(base_set, cards, shown.contents, shown.nearest_items, has_filters=True), sentence


def of_examples(spec: GateSpec, base_set: BaseSet, examples: Examples) -> Gallery:
    """Make the gallery of the items that show a drift finding."""
    maker, signals, cards = CardMaker(spec), examples.signals, []
    values = {"familiarity": familiarity(signals["support"], np.sort(spec.reference.signals["support"]))}
    values |= {name: signals[name] for name in ("confidence", "top_probability", "logit_spread") if name in signals}
    names = [*spec.classes.spelled, NO_PREDICTION]
    for row, neighbors in enumerate(examples.nearest_items.to_arrow().to_pylist()):
        prediction = maker.title(names[signals["predicted"][row]]) if "predicted" in signals else None
        facts = {name.replace("_", " "): f"{each[row]:.3f}" for name, each in values.items()}
        why = f"Its familiarity is {facts['familiarity']}."
        if prediction:
            decision = "accepted" if signals["accepted"][row] else "rejected"
            why = f"It is predicted as {prediction!r}, and {decision}. {why}"
        card = {"id": str(examples.ids[row]), "prediction": prediction, "why": why, "facts": facts}
        cards.append(card | {"neighbors": maker.neighbors(neighbors)})
    return _with_previews(base_set, cards, examples.contents, examples.nearest_items, has_filters=False)


def _with_previews(
    base_set: BaseSet,
    cards: list[Card],
    contents: Sequence[Content | None] | None,
    nearest: NearestItems,
    *,
    has_filters: bool,
) -> Gallery:
    """Give each card its item's preview, and make one of each base item that is among the nearest."""
    rows = np.setdiff1d(nearest.rows[:, :_MAX_NEIGHBORS], -1)
    batches = batched(rows.tolist(), _BASE_BATCH_SIZE, strict=False)
    base_contents = chain.from_iterable(base_set.previews(np.array(batch)) for batch in batches)
    with ThreadPoolExecutor(_THREADS) as pool, progress.track("Making pictures", len(cards) + len(rows)) as advance:

        def previews(items: Iterable[Content | None], *side: int) -> Iterable[dict[str, str]]:
            for preview in pool.map(lambda content: make_preview(content, *side), items, buffersize=2 * _THREADS):
                advance(1)
                yield preview.to_json()

        for card, preview in zip(cards, previews(contents or [None] * len(cards), _PICTURE_SIDE), strict=True):
            card |= {"preview": preview, "neighbors": card["neighbors"][:_MAX_NEIGHBORS]}
        base = dict(zip(nearest.base_ids.take(rows).to_pylist(), previews(base_contents), strict=True))
    return Gallery(cards, base, has_filters)
