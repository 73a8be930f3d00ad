"""How a gate does on labeled items."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from ... import metrics
from ...arrays import Bools, Floats
from ...data.labels import Label
from ...errors import InputError, pluralize, preview, warn
from ...metrics.intervals import interval
from ..calibration.label_matching import warn_of_unknown_labels
from ..predict import Decisions
from ..spec import GateSpec
from .ood import OodResult
from .per_class import ClassResult, Outcomes, TrueClassResult, by_predicted_class, by_true_class
from .provenance import Provenance
from .verdict import Verdict, verdict_of


@dataclass(frozen=True)
class Ranking:
    """A baseline. Its `error` is taken at the gate's coverage."""

    ncg: float
    aurc: float
    augrc: float
    error: float


@dataclass(frozen=True)
class Evaluation:
    """A gate's metrics on labeled items, and the `verdict` on its certificate if it has one.

    What is undefined is NaN: the error when nothing is accepted, the NCG when nothing is wrong.
    """

    items: int
    unreadable: int
    unlabeled: int
    groups: int
    groups_named: bool
    accuracy: float
    coverage: float
    error: float
    error_interval: tuple[float, float]
    ncg: float
    aurc: float
    augrc: float
    softmax: Ranking | None
    perfect: Ranking
    classes: list[ClassResult] = field(repr=False)
    true_classes: list[TrueClassResult] = field(repr=False)
    outcomes: Outcomes = field(repr=False)
    max_error: float | None
    verdict: Verdict | None = None
    in_base_set: int = 0
    in_calibration_set: int = 0
    notes: list[str] = field(default_factory=list)
    ood: OodResult | None = None
    decisions: Decisions | None = field(default=None, repr=False)
    labels: list[Label] | None = field(default=None, repr=False)
    accepted_mistakes: Any = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        baselines: dict[str, Any] = {"softmax": self.softmax and asdict(self.softmax), "perfect": asdict(self.perfect)}
        baselines["ood"] = self.ood and self.ood.to_dict()
        classes = {name: list(map(asdict, getattr(self, name))) for name in ("classes", "true_classes")}
        return figures | baselines | classes


def _ranking(confidence: Floats, correct: Bools, coverage: float) -> Ranking:
    points = metrics.curve(confidence, correct)
    error = float(np.interp(coverage, points.coverage, points.error)) if coverage else math.nan
    return Ranking(
        metrics.ncg(confidence, correct), metrics.aurc(confidence, correct), metrics.augrc(confidence, correct), error
    )


def _error_interval(outcomes: Outcomes, rows: Bools) -> tuple[float, float]:
    return interval(*outcomes.groups.effective_counts(~outcomes.correct, rows))


def _measure(spec: GateSpec, outcomes: Outcomes, unreadable: int = 0, unlabeled: int = 0, **details: Any) -> Evaluation:
    correct, accepted = outcomes.correct, outcomes.accepted
    coverage, taken, wrong = float(accepted.mean()), int(accepted.sum()), int((accepted & ~correct).sum())
    own = _ranking(outcomes.confidence, correct, coverage)
    return Evaluation(
        items=len(correct),
        unreadable=unreadable,
        unlabeled=unlabeled,
        groups=outcomes.groups.count,
        accuracy=float(correct.mean()),
        coverage=coverage,
        error=wrong / taken if taken else math.nan,
        error_interval=_error_interval(outcomes, accepted),
        ncg=own.ncg,
        aurc=own.aurc,
        augrc=own.augrc,
        softmax=None if outcomes.top_probability is None else _ranking(outcomes.top_probability, correct, coverage),
        perfect=_ranking(correct + np.linspace(0, 0.5, len(correct)), correct, coverage),
        classes=by_predicted_class(outcomes, spec.max_error),
        true_classes=by_true_class(outcomes, spec.max_error),
        max_error=spec.max_error,
        outcomes=outcomes,
        **details,
    )


def on_calibration_set(spec: GateSpec) -> Evaluation:
    reference, signals = spec.reference, spec.reference.signals
    names = np.array([*spec.classes.spelled, "(no class)"], object)
    labels = None if reference.true_codes is None else names[reference.true_codes]
    known = (signals["confidence"], signals.get("top_probability"), signals["accepted"], reference.correct)
    outcomes = Outcomes(names[signals["predicted"]], *known, labels, reference.groups)
    return _measure(spec, outcomes, groups_named=spec.inputs.groups_named)


def evaluate(
    spec: GateSpec, decisions: Decisions, provenance: Provenance, labels: list[Label], unlabeled: int
) -> Evaluation:
    """Measure the decisions on labeled items. `unlabeled` counts the source's other items."""
    rows = np.flatnonzero(decisions.reason != "unreadable")
    if not len(rows):
        raise InputError("No labeled item can be read, so there is nothing to evaluate. Check the files.")
    true, predictions = [labels[row] or "" for row in rows], decisions.prediction[rows].astype(str)
    correct = spec.classes.agree(predictions.tolist(), true)
    warn_of_unknown_labels(spec.classes, [label for label, right in zip(true, correct, strict=True) if not right])
    unreadable = len(decisions) - len(rows)
    if unreadable or unlabeled:
        warn(f"The figures leave out {pluralize(unreadable, 'unreadable item')} and {unlabeled:,} with no label.")
    top, accepted, codes = decisions.top_probability[rows], decisions.accepted[rows], spec.classes.codes(true)
    spelled = np.where(codes < 0, np.array(true, object), np.array(spec.classes.spelled, object)[codes])
    known = (decisions.confidence[rows], None if np.isnan(top).any() else top, accepted, correct)
    outcomes = Outcomes(predictions, *known, spelled, provenance.groups())
    in_base, in_calibration = provenance.in_base_set(), provenance.in_calibration_set()
    notes = [
        f"{met.sum():,} of the {pluralize(len(rows), 'item')} {'is' if met.sum() == 1 else 'are'} also "
        f"in the {name} set, which flatters the figures: {preview(decisions.id[rows[met]], 3)}. "
        "Evaluate on held-out items."
        for name, met in (("base", in_base), ("calibration", in_calibration))
        if met.any()
    ]
    for note in notes:
        warn(note)
    return _measure(
        spec,
        outcomes,
        unreadable,
        unlabeled,
        groups_named=decisions.group is not None,
        verdict=None if spec.max_error is None else _verdict(outcomes, in_base, in_calibration, spec.max_error),
        in_base_set=int(in_base.sum()),
        in_calibration_set=int(in_calibration.sum()),
        notes=notes,
        decisions=decisions,
        labels=labels,
        accepted_mistakes=rows[accepted & ~correct],
    )


def _verdict(outcomes: Outcomes, in_base: Bools, in_calibration: Bools, max_error: float) -> Verdict:
    """Judge without the base set's items. Calibration items, which may be popular ones, count only against the gate."""
    covered = outcomes.accepted & ~in_base
    if verdict_of(_error_interval(outcomes, covered), max_error) == "violated":
        return "violated"
    if verdict_of(_error_interval(outcomes, covered & ~in_calibration), max_error) == "holds":
        return "holds"
    return "not held out" if (in_base | in_calibration).mean() > 0.5 else "too few labels"
