"""Evaluate a gate on labeled items: its coverage, error and ranking metrics, and a verdict on its certificate."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ... import metrics
from ...arrays import Bools, Floats, Objects
from ...data.labels import Label
from ...errors import InputError, pluralize, preview, warn
from ...metrics.intervals import interval
from ..calibration.label_matching import grade_predictions
from ..decisions import Decisions
from ..drift.samples import extract_readable, read_signals
from ..features import FeatureExtractor, Features
from ..pipeline import Pipeline
from ..signals import Signals, concat_signals
from ..spec import Certificate, GateSpec
from .leakage import LeakageTracker
from .ood import OodResult, evaluate_ood
from .per_class import ClassResult, Outcomes, TrueClassResult, by_true_class, by_value
from .verdict import Verdict, verdict_of


@dataclass(frozen=True)
class Ranking:
    """The metrics of one way to rank the predictions. Its `error` is taken at the gate's coverage."""

    ncg: float
    aurc: float
    augrc: float
    error: float


@dataclass(frozen=True)
class Evaluation:
    """A gate's metrics on labeled items, from `Gate.evaluate` or `Gate.calibration`.

    What is undefined is NaN: the error when nothing is accepted, the NCG when nothing is wrong.

    Attributes:
        items: The number of items that were measured.
        unreadable: The number of labeled items left out because they could not be read.
        unlabeled: The number of items left out because they have no label.
        groups: The number of independent groups among the measured items.
        groups_named: Whether the groups were given, and not found from the embeddings.
        accuracy: The classifier's accuracy on all measured items.
        corrected_accuracy: That of the gate's answers, if it makes corrections. Otherwise None.
        coverage: The fraction of items that the gate accepts.
        error: The error rate among the accepted items.
        error_interval: Its 95% confidence interval, allowing for the groups.
        ncg: The normalized confidence gain of the gate's confidence; higher is better.
        aurc: The area under its risk-coverage curve; lower is better.
        augrc: The area under its generalized risk-coverage curve; lower is better.
        softmax: `ncg`, `aurc`, `augrc` and the `error` at the same coverage, for the classifier's own confidence.
        perfect: The same for a ranking that puts every mistake last.
        classes: The coverage and error of each predicted class, most doubtful first.
        true_classes: How often each true class is accepted as another, most often first.
        outcomes: The prediction, confidence, decision and correctness of each measured item.
        max_error: The certified error, if any.
        max_miss: The certified miss rate of each protected class. `true_classes` has the measured ones.
        verdict: "holds", "violated", "too few labels" or "not held out", for all of the certificate's bounds together.
            None without a certificate, and for `Gate.calibration`.
        in_base_set: The number of items that are also in the base set.
        in_calibration_set: The number of items that are also in the calibration set.
        notes: The warnings about those two overlaps.
        by: With `by`, the coverage and error of each value, most doubtful first.
        ood: With out-of-distribution items, the AUROC and other detection metrics of the OOD score.
        decisions: The decisions on the labeled items. This and the next two are None for `Gate.calibration`.
        labels: The label of each row of `decisions`.
        accepted_mistakes: The rows of `decisions` that were accepted and wrong.

    Example:
        >>> result = gate.evaluate(x_new, labels=y_new, logits=z_new)
        >>> result.items, result.error < 1 - result.accuracy
        (600, True)
    """

    items: int
    unreadable: int
    unlabeled: int
    groups: int
    groups_named: bool
    accuracy: float
    corrected_accuracy: float | None
    coverage: float
    error: float
    error_interval: tuple[float, float]
    ncg: float
    aurc: float
    augrc: float
    softmax: Ranking | None
    perfect: Ranking
    classes: list[ClassResult]
    true_classes: list[TrueClassResult]
    outcomes: Outcomes
    max_error: float | None
    max_miss: dict[str, float]
    verdict: Verdict | None = None
    in_base_set: int = 0
    in_calibration_set: int = 0
    notes: list[str] = field(default_factory=list)
    by: list[ClassResult] = field(default_factory=list)
    ood: OodResult | None = None
    decisions: Decisions | None = None
    labels: list[Label] | None = None
    accepted_mistakes: Any = None

    def __repr__(self) -> str:
        rates = f"accuracy={self.accuracy:.3g}, coverage={self.coverage:.3g}, error={self.error:.3g}"
        return f"Evaluation(items={self.items}, {rates}, verdict={self.verdict!r})"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain values, as the `evaluate` command prints them in JSON.

        Returns:
            Every attribute but those with an entry for each item.

        Example:
            >>> gate.calibration.to_dict()["items"]
            600
        """
        tables, per_item = ("classes", "true_classes", "by"), ("outcomes", "decisions", "labels", "accepted_mistakes")
        values = {name: value for name, value in vars(self).items() if name not in (*tables, *per_item)}
        values |= {name: asdict(values[name]) for name in ("softmax", "perfect", "ood") if values[name]}
        return values | {name: list(map(asdict, getattr(self, name))) for name in tables}


def _ranking(confidence: Floats, correct: Bools, coverage: float) -> Ranking:
    points = metrics.curve(confidence, correct)
    error = float(np.interp(coverage, points.coverage, points.error)) if coverage else math.nan
    ncg, aurc, augrc = (metric(confidence, correct) for metric in (metrics.ncg, metrics.aurc, metrics.augrc))
    return Ranking(ncg, aurc, augrc, error)


def _error_interval(outcomes: Outcomes, rows: Bools) -> tuple[float, float]:
    """Compute the interval for the fraction of `rows` that are accepted and wrong."""
    return interval(*outcomes.groups.effective_counts(outcomes.accepted & ~outcomes.correct, rows))


def _measure(spec: GateSpec, outcomes: Outcomes, unreadable: int = 0, unlabeled: int = 0, **details: Any) -> Evaluation:
    """Compute the metrics of some outcomes. `details` are the other fields of the result."""
    correct, original, accepted = outcomes.correct, outcomes.original_correct, outcomes.accepted
    coverage, taken, wrong = float(accepted.mean()), int(accepted.sum()), int((accepted & ~correct).sum())
    own = _ranking(outcomes.confidence, correct, coverage)
    return Evaluation(
        items=len(correct),
        unreadable=unreadable,
        unlabeled=unlabeled,
        groups=outcomes.groups.count,
        accuracy=float(original.mean()),
        corrected_accuracy=float(correct.mean()) if spec.rule.corrections else None,
        coverage=coverage,
        error=wrong / taken if taken else math.nan,
        error_interval=_error_interval(outcomes, accepted),
        ncg=own.ncg,
        aurc=own.aurc,
        augrc=own.augrc,
        softmax=None if outcomes.top_probability is None else _ranking(outcomes.top_probability, original, coverage),
        perfect=_ranking(correct + np.linspace(0, 0.5, len(correct)), correct, coverage),
        classes=by_value(outcomes, outcomes.predictions, spec.max_error),
        true_classes=by_true_class(outcomes, spec.max_error),
        max_error=spec.max_error,
        max_miss=spec.max_miss,
        outcomes=outcomes,
        **details,
    )


def on_calibration_set(spec: GateSpec) -> Evaluation:
    """Evaluate the gate on its own calibration items, from what its file stores of them."""
    reference, signals = spec.reference, spec.reference.signals
    names = np.array([*spec.classes.spelled, "(no class)"], object)
    labels = None if reference.true_codes is None else names[reference.true_codes]
    known = (signals["confidence"], signals.get("top_probability"), signals["accepted"], reference.correct)
    outcomes = Outcomes(names[signals["predicted"]], *known, reference.classifier_correct, labels, reference.groups)
    return _measure(spec, outcomes, groups_named=spec.inputs.groups_named)


def evaluate(
    pipeline: Pipeline,
    extractor: FeatureExtractor,
    ood_extractor: FeatureExtractor | None,
    slices: Objects | None,
    *,
    unlabeled: int,
) -> Evaluation:
    """Run the gate on labeled items and measure it; with `ood_extractor`, also how well it detects those items.

    `slices` has a value for each item to measure by. `unlabeled` counts the items that the extractor leaves out.
    """
    spec = pipeline.spec
    tracker = LeakageTracker(spec, pipeline.base_set)
    signals: list[Signals] = []

    def collect(features: Features, its_signals: Signals) -> None:
        tracker.add(features)
        signals.append(its_signals)

    decisions = pipeline.decide(extractor, 0, collect)
    result = _evaluate_decisions(spec, decisions, tracker, extractor.items.labels or [], unlabeled)
    if slices is not None:
        measured = slices[decisions.reason != "unreadable"]
        result = replace(result, by=by_value(result.outcomes, measured, spec.max_error))
    if not ood_extractor:
        return result
    ood_signals = [
        read_signals(spec, pipeline.evidence_builder, part) for part in extract_readable(spec, ood_extractor)
    ]
    ood_extractor.check_any_read()
    ood = evaluate_ood(spec.reference.signals, concat_signals(*signals), concat_signals(*ood_signals))
    return replace(result, ood=ood)


def _evaluate_decisions(
    spec: GateSpec, decisions: Decisions, tracker: LeakageTracker, labels: list[Label], unlabeled: int
) -> Evaluation:
    """Compare the decisions with their labels, and warn of items that are left out or not held out."""
    rows = np.flatnonzero(decisions.reason != "unreadable")
    if not len(rows):
        raise InputError("No labeled item can be read, so there is nothing to evaluate. Check the files.")
    true, predictions = [labels[row] or "" for row in rows], decisions.prediction[rows].astype(str)
    correct = grade_predictions(spec.classes, predictions.tolist(), true)
    unreadable = len(decisions) - len(rows)
    if unreadable or unlabeled:
        warn(f"The figures leave out {pluralize(unreadable, 'unreadable item')} and {unlabeled:,} with no label.")
    top, accepted, codes = decisions.top_probability[rows], decisions.accepted[rows], spec.classes.codes(true)
    names = np.where(codes < 0, np.array(true, object), np.array(spec.classes.spelled, object)[codes])
    known = (decisions.confidence[rows], None if np.isnan(top).any() else top, accepted, correct)
    original = correct
    if spec.rule.corrections:
        original = spec.classes.agree(decisions.original_prediction[rows].astype(str).tolist(), true)
    outcomes = Outcomes(predictions, *known, original, names, tracker.groups())
    in_base, in_calibration = tracker.in_base_set(), tracker.in_calibration_set()
    notes = [
        f"{leaked.sum():,} of the {pluralize(len(rows), 'item')} {'is' if leaked.sum() == 1 else 'are'} also "
        f"in the {name} set, which flatters the figures: {preview(decisions.id[rows[leaked]], 3)}. "
        "Evaluate on held-out items."
        for name, leaked in (("base", in_base), ("calibration", in_calibration))
        if leaked.any()
    ]
    for note in notes:
        warn(note)
    return _measure(
        spec,
        outcomes,
        unreadable,
        unlabeled,
        groups_named=decisions.group is not None,
        verdict=None if spec.certificate is None else _verdict(outcomes, in_base, in_calibration, spec.certificate),
        in_base_set=int(in_base.sum()),
        in_calibration_set=int(in_calibration.sum()),
        notes=notes,
        decisions=decisions,
        labels=labels,
        accepted_mistakes=rows[accepted & ~correct],
    )


def _verdict(outcomes: Outcomes, in_base: Bools, in_calibration: Bools, certificate: Certificate) -> Verdict:
    """Judge the certificate. Base items are ignored, and calibration items count toward "violated" only."""
    bounds = [(outcomes.accepted, certificate.max_error)]
    bounds += [(np.asarray(outcomes.labels == name), rate) for name, rate in certificate.max_miss.items()]

    def verdicts(counted: Bools) -> set[Verdict]:
        return {verdict_of(_error_interval(outcomes, rows & counted), rate) for rows, rate in bounds}

    if "violated" in verdicts(~in_base):
        return "violated"
    if verdicts(~in_base & ~in_calibration) == {"holds"}:
        return "holds"
    return "not held out" if (in_base | in_calibration).mean() > 0.5 else "too few labels"
