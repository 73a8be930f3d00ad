"""Cards: what every page says of one decision, with its reason in a sentence."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.classes import is_number
from ..errors import preview
from ..gate.spec import GateSpec
from ..scores.familiarity import familiarity
from .text import percent

# A row of decisions, by column.
type Row = Mapping[str, Any]
# As the pages' scripts draw it.
type Card = dict[str, Any]


def _readable_names(spec: GateSpec) -> dict[str, str]:
    """Give a name for each class that is spelled as a number or a WordNet id, if it has one of its own."""
    classes = spec.classes
    names = [each.partition(",")[0] for each in classes.synonyms] or classes.names
    uses, pairs = Counter(names), zip(classes.spelled, names, strict=True)
    return {
        spelled: name if uses[name] == 1 else f"{name} {spelled}"
        for spelled, name in pairs
        if re.fullmatch(r"n?[0-9]+", spelled) and not is_number(name) and name != spelled
    }


def _apart(value: float, cutoff: float, style: str, digits: int) -> tuple[str, str]:
    """Format a value and its cut-off with as few digits as tell them apart, and from 1."""
    enough = (
        n
        for n in range(digits, 9)
        if len({f"{each:.{n}{style}}" for each in (value, cutoff, 1)}) == len({value, cutoff, 1})
    )
    digits = next(enough, 9)
    return f"{value:.{digits}{style}}", f"{cutoff:.{digits}{style}}"


def _is_given(number: float | None) -> bool:
    return number is not None and not math.isnan(number)


class CardMaker:
    """Explains one gate's decisions, from their columns alone."""

    def __init__(self, spec: GateSpec) -> None:
        self._spec, self._rule, self._titles = spec, spec.rule, _readable_names(spec)
        self._support = np.sort(spec.reference.signals["support"])

    def title(self, name: object) -> str:
        """Name a class for a reader."""
        return self._titles.get(str(name), str(name))

    def full_title(self, name: object) -> str:
        """Name a class for a search: for a reader, and as the tables spell it."""
        return f"{self.title(name)} ({name})" if str(name) in self._titles else str(name)

    def card(self, row: Row) -> Card:
        """Make a decision's card."""
        is_read = row["reason"] != "unreadable"
        return {
            "id": row["id"],
            "reason": row["reason"],
            "prediction": self.full_title(row["prediction"]) if is_read else None,
            "why": self.why(row),
            "facts": self._facts(row) if is_read else {},
            "neighbors": self.neighbors(row["neighbors"]),
        }

    def neighbors(self, listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Give a row's neighbors readable labels."""
        return [each | {"label": None if each["label"] is None else self.title(each["label"])} for each in listed]

    def why(self, row: Row) -> str:
        """Say why an item was accepted or rejected, with the cut-off that settled it."""
        rule, reason, confidence = self._rule, row["reason"], row["confidence"]
        if reason == "unreadable":
            return f"It cannot be read: {row['problem']}."
        name, code = repr(self.title(row["prediction"])), self._spec.classes.code(str(row["prediction"]))
        if reason == "unfamiliar" and rule.lowest_support is not None:
            cutoff = float(familiarity(np.array([rule.lowest_support]), self._support)[0])
            own, lowest = _apart(row["familiarity"], cutoff, "g", 2)
            return (
                f"It is unlike the base set: its familiarity of {own} is under the cut-off of {lowest}. "
                f"So {name} is not trusted, whatever its confidence."
            )
        if code in rule.always_review:
            return f"The gate is set to send every {name} to a person, whatever its confidence."
        if code < 0:
            return f"The gate has never met the class {name}, so it does not accept it."
        if reason == "accepted" or not confidence >= rule.threshold:
            return self._against_threshold(name, confidence, is_accepted=reason == "accepted")
        return (
            f"The confidence in {name} would do, but the item may well be {preview(self._spec.max_miss)}, "
            "which the gate is set not to miss."
        )

    def _against_threshold(self, name: str, confidence: float, *, is_accepted: bool) -> str:
        method, threshold = self._rule.method, self._rule.threshold
        side = "which reaches" if is_accepted else "under"
        if method == "fused":
            own, cutoff = _apart(confidence, threshold, "%", 0)
            return f"The chance that {name} is right is put at {own}, {side} the cut-off of {cutoff}."
        if method == "density" and len(self._spec.indexes) == 1:
            own, cutoff = _apart(-confidence, -threshold, "g", 3)
            side = "within" if is_accepted else "beyond"
            return f"It is predicted as {name}, and lies {own} from the base set, {side} the cut-off of {cutoff}."
        own, cutoff = _apart(confidence, threshold, "g", 3)
        return f"The confidence in {name} is {own}, {side} the cut-off of {cutoff}."

    def _facts(self, row: Row) -> dict[str, str]:
        facts = {name: f"{row[name]:.3f}" for name in ("confidence", "familiarity") if _is_given(row[name])}
        if _is_given(row["vote"]):
            facts["neighbors' vote"] = percent(row["vote"])
        if row["suggested_label"] is not None:
            facts["neighbors suggest"] = self.title(row["suggested_label"])
        if row["original_prediction"] not in (None, row["prediction"]):
            facts["corrected from"] = self.title(row["original_prediction"])
        if len(row["candidates"]) > 1:
            facts["candidates"] = preview(map(self.title, row["candidates"]))
        return facts
