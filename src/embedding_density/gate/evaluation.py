"""How a gate does on labeled items."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from .. import metrics
from ..arrays import Bools, Floats, Objects
from ..data.labels import Label
from ..errors import InputError, count, warn
from ..metrics.intervals import interval
from .decisions import Decisions
from .naming import warn_of_unknown_labels
from .ood import OodResult
from .per_class import ClassResult, per_class
from .spec import GateSpec


@dataclass(frozen=True)
class Ranking:
    """A baseline. Its `error` is taken at the gate's coverage."""

    ncg: float
    aurc: float
    augrc: float
    error: float


@dataclass(frozen=True)
class Outcomes:
    """The items that were measured. `top_probability` is None unless the classifier's scores are known."""

    predictions: Objects
    confidence: Floats
    top_probability: Floats | None
    accepted: Bools
    correct: Bools


@dataclass(frozen=True)
class Evaluation:
    """What is undefined is NaN: the error when nothing is accepted, the NCG when nothing is wrong."""

    items: int
    unreadable: int
    unlabeled: int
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
    outcomes: Outcomes = field(repr=False)
    ood: OodResult | None = None
    decisions: Decisions | None = field(default=None, repr=False)
    labels: list[Label] | None = field(default=None, repr=False)
    accepted_mistakes: Any = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        figures = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        baselines: dict[str, Any] = {"softmax": self.softmax and asdict(self.softmax), "perfect": asdict(self.perfect)}
        baselines["ood"] = self.ood and self.ood.to_dict()
        return figures | baselines | {"classes": [asdict(result) for result in self.classes]}


def _ranking(confidence: Floats, correct: Bools, coverage: float) -> Ranking:
    points = metrics.curve(confidence, correct)
    error = float(np.interp(coverage, points.coverage, points.error)) if coverage else math.nan
    return Ranking(
        metrics.ncg(confidence, correct), metrics.aurc(confidence, correct), metrics.augrc(confidence, correct), error
    )


def _measure(spec: GateSpec, outcomes: Outcomes, unreadable: int = 0, unlabeled: int = 0, **details: Any) -> Evaluation:
    correct, accepted = outcomes.correct, outcomes.accepted
    coverage, taken, wrong = float(accepted.mean()), int(accepted.sum()), int((accepted & ~correct).sum())
    own = _ranking(outcomes.confidence, correct, coverage)
    return Evaluation(
        items=len(correct),
        unreadable=unreadable,
        unlabeled=unlabeled,
        accuracy=float(correct.mean()),
        coverage=coverage,
        error=wrong / taken if taken else math.nan,
        error_interval=interval(wrong, taken),
        ncg=own.ncg,
        aurc=own.aurc,
        augrc=own.augrc,
        softmax=None if outcomes.top_probability is None else _ranking(outcomes.top_probability, correct, coverage),
        perfect=_ranking(correct + np.linspace(0, 0.5, len(correct)), correct, coverage),
        classes=per_class(outcomes.predictions, accepted, correct, spec.max_error),
        outcomes=outcomes,
        **details,
    )


def on_calibration_set(spec: GateSpec) -> Evaluation:
    signals = spec.reference.signals
    predictions = np.array([*spec.classes.spelled, "(no class)"], object)[signals["predicted"]]
    known = (signals["confidence"], signals.get("top_probability"), signals["accepted"])
    return _measure(spec, Outcomes(predictions, *known, spec.reference.correct))


def evaluate(spec: GateSpec, decisions: Decisions, labels: list[Label], unlabeled: int) -> Evaluation:
    """Measure the decisions on labeled items. `unlabeled` counts the source's other items."""
    rows = np.flatnonzero(decisions.reason != "unreadable")
    if not len(rows):
        raise InputError("No labeled item can be read, so there is nothing to evaluate. Check the files.")
    true, predictions = [labels[row] or "" for row in rows], decisions.prediction[rows].astype(str)
    correct = spec.classes.agree(predictions.tolist(), true)
    warn_of_unknown_labels(spec.classes, [label for label, right in zip(true, correct, strict=True) if not right])
    unreadable = len(decisions) - len(rows)
    if unreadable or unlabeled:
        warn(f"The figures leave out {count(unreadable, 'unreadable item')} and {unlabeled:,} with no label.")
    top = decisions.top_probability[rows]
    accepted = decisions.accepted[rows]
    outcomes = Outcomes(
        predictions, decisions.confidence[rows], None if np.isnan(top).any() else top, accepted, correct
    )
    mistakes = rows[accepted & ~correct]
    return _measure(
        spec, outcomes, unreadable, unlabeled, decisions=decisions, labels=labels, accepted_mistakes=mistakes
    )
