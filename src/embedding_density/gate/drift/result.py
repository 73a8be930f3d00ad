"""The results of drift tests, `Drift` and `Finding`, and their descriptions in plain words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...data.tables.results import NearestItems
from ...errors import preview
from ...scores.familiarity import familiarity
from ..provenance import Provenance
from ..signals import Signals
from ..spec import GateSpec

# A finding reports the fraction of items whose familiarity is at most this.
LOW_FAMILIARITY = 0.05
# A stream's findings are described from this many of its latest items.
DESCRIBED_ITEMS = 200
INPUT_FAULTS = ("stuck_input", "unreadable")
NO_PREDICTION = "(no class)"
_FOR_REPORTS = ("signals", "examples", "provenance")
_SUBJECTS = {
    "confidence": "The gate's confidence",
    "top_probability": "The classifier's own top probability",
    "logit_spread": "The standard deviation of an item's logits",
}


@dataclass(frozen=True)
class Finding:
    """What a drift test found about one signal.

    Attributes:
        signal: "familiarity", "top_probability", "logit_spread", "confidence", "acceptance" or "class_mix", or one of
            the input faults "stuck_input" and "unreadable". The first also covers the OOD score.
        moved: Whether the change is significant at the test's alpha.
        p_value: Adjusted for testing all the other signals too.
        direction: "up", "down" or "level", from `before` to `after`.
        before: The signal's mean, median or rate on the calibration set, as `description` says.
        after: The same on the new items.
        description: The change in plain words.

    Example:
        >>> findings = {found.signal: found for found in gate.drift(x_other, logits=z_other).findings}
        >>> findings["familiarity"].moved, findings["familiarity"].direction
        (True, 'down')
    """

    signal: str
    moved: bool
    p_value: float
    direction: str
    before: float
    after: float
    description: str


def describe_finding(signal: str, p_value: float, alpha: float, spec: GateSpec, batch: Signals) -> Finding:
    """Make a signal's finding, with a description of how `batch` differs from the calibration set."""
    reference = spec.reference.signals
    if signal == "class_mix":
        before, after, text = _describe_class_mix(reference["predicted"], batch["predicted"], spec.classes.spelled)
    elif signal == "familiarity":
        before, after, text = _describe_familiarity(reference, batch)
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


def _describe_familiarity(reference: Signals, batch: Signals) -> tuple[float, float, str]:
    """Give the mean familiarity before and after, and a description of the change."""
    known = np.sort(reference["support"])
    old, new = (familiarity(signals["support"], known) for signals in (reference, batch))
    before, after = float(old.mean()), float(new.mean())
    text = (
        f"Mean familiarity {_verb(before, after)} from {before:.3f} to {after:.3f}. "
        f"It is {LOW_FAMILIARITY} or less for {(new <= LOW_FAMILIARITY).mean():.1%} of the items, "
        f"against {(old <= LOW_FAMILIARITY).mean():.1%} at calibration."
    )
    if "energy" in reference and "energy" in batch:
        old_energy, new_energy = reference["energy"].mean(), batch["energy"].mean()
        text += (
            f" The logits' level (minus their energy) {_verb(old_energy, new_energy)} from {old_energy:.2f} to "
            f"{new_energy:.2f}."
        )
    return before, after, text


def class_shifts(reference: Ints, batch: Ints) -> tuple[Floats, Floats, Floats]:
    """Give each predicted class's fraction before and after, and its standardized gain. The code -1 comes first."""
    size = max(reference.max(), batch.max()) + 2
    old, new = (np.bincount(codes + 1, minlength=size) / len(codes) for codes in (reference, batch))
    return old, new, (new - old) / np.sqrt(old + new + 1e-12)


def _describe_class_mix(reference: Ints, batch: Ints, classes: list[str]) -> tuple[float, float, str]:
    """Give the joint fraction of the classes that gained, before and after, and describe those that moved most."""
    names = [NO_PREDICTION, *classes]
    old, new, surprise = class_shifts(reference, batch)
    up, down = int(surprise.argmax()), int(surprise.argmin())
    gained = new > old
    text = (
        f"Among the predictions, {preview([names[up]])} went from {old[up]:.1%} to {new[up]:.1%}, and "
        f"{preview([names[down]])} from {old[down]:.1%} to {new[down]:.1%}. "
        f"All classes that became more frequent together went from {old[gained].sum():.0%} to {new[gained].sum():.0%}."
    )
    return float(old[gained].sum()), float(new[gained].sum()), text


@dataclass(frozen=True)
class Examples:
    """A few items that show a finding, for the report."""

    ids: list[str]
    contents: list[Any]
    signals: Signals
    nearest_items: NearestItems


@dataclass(frozen=True)
class Drift:
    """The result of a drift test, from `Gate.drift` or `Monitor.update`.

    Attributes:
        drifted: Whether any finding is significant.
        p_value: The lowest p-value of the findings.
        alpha: The chance of a false alarm that the test allowed.
        items: The number of items that this call tested.
        counted: The number of groups among them that are new to the test. Each counts once.
        repeated: The number of further items in groups that were counted already.
        in_base_set: The number of items left out as copies of base items.
        unreadable: The number of items that could not be read.
        gate: The gate's id.
        findings: One for each signal and input fault, lowest p-value first.
        groups_named: Whether the groups were given, and not found from the embeddings.
        estimated_accuracy: An estimate, with no guarantee, of the classifier's accuracy. NaN without its outputs. For a
            monitor, it is of the latest 1,000 groups, or of those since their last clear change.
        estimated_accuracy_range: The lowest and the highest plausible value of that.
        estimated_error: The same for the error among the accepted items. NaN if there are none.
        estimated_error_range: The lowest and the highest plausible value of that.
        max_error: The certified error to compare that with, if any.
        unsampled: The number of items that were not read, since a very large batch is sampled.
        stream_items: For a monitor, the number of groups counted since its last reset.
        alarm_at: For a monitor with an alarm, `stream_items` when it was raised.
        waiting: For a monitor, the number of decisions that it holds, to test them together with later ones.
        signals: The signals of the tested items, for reports. For a monitor, those of its latest items.
        examples: For each signal that moved, some of this call's items that show it, for reports.
        provenance: The source, the time and the warnings, for reports.

    Example:
        >>> result = gate.drift(x_other, logits=z_other)
        >>> result.drifted, result.items
        (True, 50)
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
    estimated_accuracy: float
    estimated_accuracy_range: tuple[float, float]
    estimated_error: float
    estimated_error_range: tuple[float, float]
    max_error: float | None
    unsampled: int = 0
    stream_items: int | None = None
    alarm_at: int | None = None
    waiting: int = 0
    signals: Signals = field(default_factory=dict)
    examples: dict[str, Examples] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance.now, compare=False)

    def __repr__(self) -> str:
        moved = [found.signal for found in self.findings if found.moved]
        return f"Drift(drifted={self.drifted}, p_value={self.p_value:.3g}, items={self.items}, moved={moved})"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain values, as the `drift` command prints them in JSON.

        Returns:
            Every attribute but those for reports.

        Example:
            >>> gate.drift(x_new, logits=z_new).to_dict()["drifted"]
            False
        """
        values = {name: value for name, value in vars(self).items() if name not in _FOR_REPORTS}
        return values | {"findings": list(map(vars, self.findings))}
