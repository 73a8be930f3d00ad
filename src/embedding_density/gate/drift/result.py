"""Saying in plain words what has moved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...data.tables.results import NearestItems
from ...errors import preview
from ...scores.familiarity import familiarity
from ..signals import Signals

FAR_OUT = 0.05
# A stream's findings are described from this many of its latest items.
DESCRIBED_ITEMS = 200
_SUBJECTS = {
    "confidence": "The gate's confidence",
    "top_probability": "The classifier's own top probability",
    "logit_spread": "The standard deviation of an item's logits",
}


@dataclass(frozen=True)
class Finding:
    """One watched signal. `p_value` allows for all the others; `before` is the calibration set's figure."""

    signal: str
    moved: bool
    p_value: float
    direction: str
    before: float
    after: float
    description: str


def finding(
    signal: str, p_value: float, alpha: float, reference: Signals, batch: Signals, classes: list[str]
) -> Finding:
    if signal == "class_mix":
        before, after, text = _class_mix(reference["predicted"], batch["predicted"], classes)
    elif signal == "familiarity":
        before, after, text = _familiarity(reference, batch)
    elif signal == "acceptance":
        before, after = float(reference["accepted"].mean()), float(batch["accepted"].mean())
        text = f"The acceptance rate {_verb(before, after)} from {before:.1%} to {after:.1%}."
    else:
        subject = _SUBJECTS[signal]
        before, after = float(np.median(reference[signal])), float(np.median(batch[signal]))
        # Enough digits to tell the two apart, and to tell either from 1.
        digits = next((n for n in range(3, 9) if len({f"{value:.{n}g}" for value in (before, after, 1)}) == 3), 3)
        text = f"{subject} {_verb(before, after)} from a median of {before:.{digits}g} to {after:.{digits}g}."
    return Finding(signal, p_value <= alpha, p_value, direction(before, after), before, after, text)


def direction(before: float, after: float) -> str:
    return "up" if after > before else "down" if after < before else "level"


def _verb(before: float, after: float) -> str:
    return "rose" if after > before else "fell" if after < before else "went"


def _familiarity(reference: Signals, batch: Signals) -> tuple[float, float, str]:
    known = np.sort(reference["support"])
    old, new = (familiarity(signals["support"], known) for signals in (reference, batch))
    before, after = float(old.mean()), float(new.mean())
    text = (
        f"Mean familiarity {_verb(before, after)} from {before:.3f} to {after:.3f}. It is {FAR_OUT} or less for "
        f"{(new <= FAR_OUT).mean():.1%} of the items, against {(old <= FAR_OUT).mean():.1%} at calibration."
    )
    if "energy" in reference and "energy" in batch:
        old_energy, new_energy = reference["energy"].mean(), batch["energy"].mean()
        text += (
            f" The logits' level (minus their energy) {_verb(old_energy, new_energy)} from {old_energy:.2f} to "
            f"{new_energy:.2f}."
        )
    return before, after, text


def _class_mix(reference: Ints, batch: Ints, classes: list[str]) -> tuple[float, float, str]:
    """The classes that stand out most, and the joint share of all those that gained."""
    names = ["(no class)", *classes]
    old, new = (np.bincount(codes + 1, minlength=len(names)) / len(codes) for codes in (reference, batch))
    surprise = (new - old) / np.sqrt(old + new + 1e-12)
    up, down = int(surprise.argmax()), int(surprise.argmin())
    gained = new > old
    text = (
        f"Among the predictions, {preview([names[up]])} went from {old[up]:.1%} to {new[up]:.1%}, and "
        f"{preview([names[down]])} from {old[down]:.1%} to {new[down]:.1%}. "
        f"All classes that became more frequent together went from {old[gained].sum():.0%} to {new[gained].sum():.0%}."
    )
    return float(old[gained].sum()), float(new[gained].sum()), text


@dataclass(frozen=True)
class Unfamiliar:
    """The most unfamiliar of the counted items, for the report."""

    ids: list[str]
    contents: list[Any]
    familiarity: Floats
    nearest_items: NearestItems


@dataclass(frozen=True)
class Drift:
    """The result of a drift test.

    Of the `items` that were given, the test leaves out the unreadable, the base set's and the `unsampled`. The others
    form `counted` groups that are new to it, and `repeated` of them belong to a group that was counted already.
    """

    drifted: bool
    p_value: float
    alpha: float
    items: int
    counted: int
    repeated: int
    in_base_set: int
    unreadable: int
    gate: str
    findings: list[Finding]
    groups_named: bool
    unsampled: int = 0
    stream_items: int | None = None
    alarm_at: int | None = None
    signals: Signals = field(default_factory=dict, repr=False)
    most_unfamiliar: Unfamiliar | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name not in ("signals", "most_unfamiliar")}
        return figures | {"findings": [vars(finding) for finding in self.findings]}
