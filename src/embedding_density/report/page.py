"""`write_report`, and the contents of its pages for decisions, an evaluation and a drift test."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..arrays import Ints
from ..data.labels import Label
from ..data.storage.atomic import PathLike
from ..errors import InputError, pluralize
from ..gate.decisions import Decisions
from ..gate.drift.result import Drift
from ..gate.evaluation.evaluate import Evaluation
from ..gate.gate import Gate
from ..gate.provenance import Provenance
from ..index.index import unwrap
from . import galleries, gate_text, plots, text
from .html import Report, Section, write_page

_MAX_LISTED_CLASSES = 1000
_PLOTTED_SIGNALS = {
    "support": "the score behind familiarity (lower is further out)",
    "top_probability": "the classifier's top probability",
    "confidence": "the gate's confidence",
}
_SHOWN_BY = {
    "class_mix": "Items of the classes that gained most",
    "familiarity": "The {} familiar items",
    "acceptance": "The {} confident items",
    "confidence": "The {} confident items",
    "top_probability": "The items that the classifier is {} sure of",
    "logit_spread": "The items whose logits spread {}",
}


def write_report(gate: Gate, result: Decisions | Evaluation | Drift, path: PathLike) -> None:
    """Write a result as one HTML page that works offline, with tables, plots and example items.

    Args:
        gate: The gate that gave the result.
        result: What `Gate.predict`, `Gate.evaluate`, `Gate.drift` or `Monitor.update` returned.
        path: The file to write. Only another report is ever replaced.

    Example:
        >>> write_report(gate, gate.predict(x_new, logits=z_new), "report.html")
    """
    write_result(gate, result, Path(path), str)


def write_result(gate: Gate, result: Decisions | Evaluation | Drift, path: Path, reword: Callable[[str], str]) -> None:
    """Write a result's report. `reword` puts a message's Python keywords as its reader would type them."""
    if isinstance(result, Drift):
        report, provenance = _drift_page(gate, result), result.provenance
    elif isinstance(result, Evaluation):
        report = _evaluation_page(gate, result)
        provenance = (
            result.decisions.provenance if result.decisions else replace(Provenance.now(), source="the calibration set")
        )
    elif isinstance(result, Decisions):
        report, provenance = _decisions_page(gate, result), result.provenance
    else:
        raise InputError(
            f"A report is for what predict, evaluate, drift or a monitor gave, not {type(result).__name__}."
        )
    report.about = _describe_source(provenance) | gate_text.about_gate(gate.spec)
    report.lead.warnings = list(dict.fromkeys([*report.lead.warnings, *provenance.warnings]))
    for section in (report.lead, *report.sections):
        section.sentences, section.warnings = (
            list(map(reword, each)) for each in (section.sentences, section.warnings)
        )
    write_page(path, report)


def _describe_source(provenance: Provenance) -> dict[str, str]:
    skipped = f" ({pluralize(provenance.skipped, 'other file')} passed over)" if provenance.skipped else ""
    return {"Source": (provenance.source or "items given in Python") + skipped, "Date": text.date(provenance.time)}


def _rule_sections(gate: Gate) -> list[Section]:
    """Say what the gate was calibrated to, and what other targets would give."""
    spec = gate.spec
    sentences = [*gate_text.describe_rule(spec), *gate_text.describe_classifier(spec), *spec.notes]
    sections = [Section("What the gate was calibrated to", sentences)]
    if spec.operating_points:
        sentences = [*gate_text.describe_corrections(spec), gate_text.OPERATING_POINTS]
        sections.append(
            Section("What other targets would give", sentences, table=gate_text.operating_points_table(spec))
        )
    return sections


def _ranking_section(gate: Gate, evaluation: Evaluation, title: str) -> Section:
    """Show how well the confidence ranks mistakes: the table of baselines, and the plots."""
    spec = gate.spec
    figures = {"Accuracy against coverage": plots.accuracy_against_coverage(evaluation, spec.max_error)}
    if gate.method == "fused":
        reliability = plots.reliability(evaluation.outcomes.confidence, evaluation.outcomes.correct)
        figures["Reliability: does the confidence mean what it says?"] = reliability
    if len(spec.ncg_by_neighbors):
        gains = plots.ncg_against_neighbors(spec.ncg_by_neighbors)
        figures["The N-th neighbor's distance alone: NCG against N, at calibration"] = gains
    sentence = "How well the gate's confidence puts the mistakes last, beside the classifier's own."
    return Section(title, [sentence], table=text.baselines_table(spec, evaluation), plots=figures)


def _class_sections(evaluation: Evaluation, where: str = "") -> list[Section]:
    """Make the tables by true and by predicted class. `where` is added to their titles."""
    tables = {
        "true": text.true_classes_table(evaluation.true_classes),
        "predicted": text.coverage_table(evaluation.classes, "predicted class"),
    }
    return [
        Section(
            f"Each {kind} class{where}",
            [f"The most doubtful come first.{_truncation_note(len(rows), _MAX_LISTED_CLASSES)}"],
            table=[header, *rows[:_MAX_LISTED_CLASSES]],
        )
        for kind, (header, *rows) in tables.items()
        if rows
    ]


def _truncation_note(rows: int, limit: int) -> str:
    return f" These are the first {limit:,} of {rows:,}." if rows > limit else ""


def _items_section(gate: Gate, decisions: Decisions, labels: list[Label] | None, mistakes: Ints) -> Section:
    gallery, sentence = galleries.of_decisions(gate.spec, unwrap(gate.index), decisions, labels, mistakes)
    return Section("The items", [sentence], gallery=gallery)


def _decisions_page(gate: Gate, decisions: Decisions) -> Report:
    """Lay out the page for `Gate.predict`. With no labels, its metrics are those of the calibration set."""
    warnings = [f"At calibration: {each}" for each in text.list_warnings(gate.spec, gate.calibration)]
    lead = Section(text.describe_decisions(decisions), text.describe_estimate(decisions, gate.error_bound), warnings)
    sections = [
        _items_section(gate, decisions, None, np.empty(0, int)),
        *_rule_sections(gate),
        _ranking_section(gate, gate.calibration, "On the calibration set"),
        *_class_sections(gate.calibration, ", on the calibration set"),
    ]
    return Report("What the gate decided", {}, lead, sections)


def _evaluation_page(gate: Gate, evaluation: Evaluation) -> Report:
    """Lay out the page for `Gate.evaluate`: the verdict, the mistakes, the classes and the metrics."""
    answer, outcome = text.describe_verdict(evaluation), text.describe_outcome(evaluation)
    answer, outcome = (answer, outcome) if evaluation.verdict else (outcome, answer)
    warnings = [each for each in (*text.list_warnings(gate.spec, evaluation), *evaluation.notes) if each != answer]
    lead = Section(answer, [outcome, *text.describe_misses(evaluation), text.describe_groups(evaluation)], warnings)
    sections = []
    if evaluation.by:
        table = text.coverage_table(evaluation.by[:_MAX_LISTED_CLASSES], "value")
        sentence = f"The most doubtful come first.{_truncation_note(len(evaluation.by), _MAX_LISTED_CLASSES)}"
        sections.append(Section("Each value of the chosen column", [sentence], table=table))
    if evaluation.decisions is not None:
        sections.append(_items_section(gate, evaluation.decisions, evaluation.labels, evaluation.accepted_mistakes))
    sections += _class_sections(evaluation)
    if evaluation.ood:
        sentence, table = text.describe_ood(evaluation.ood), text.ood_table(evaluation.ood)
        sections.append(Section("Out-of-distribution items", [sentence], table=table))
    sections += [_ranking_section(gate, evaluation, "Ranking the mistakes"), *_rule_sections(gate)]
    return Report("How the gate does on labeled items", {}, lead, sections, evaluation.verdict == "violated")


def _drift_page(gate: Gate, result: Drift) -> Report:
    """Lay out the page for a drift test: the verdict, the items that show what moved, and each signal's finding."""
    spec, (answer, *details) = gate.spec, text.describe_drift(result)
    reference, sections = spec.reference.signals, {}
    for found in result.findings:
        if examples := result.examples.get(found.signal):
            title = _SHOWN_BY[found.signal].format("most" if found.direction == "up" else "least")
            sections[title] = Section(title, gallery=galleries.of_examples(spec, unwrap(gate.index), examples))
    figures = {
        label.capitalize(): plots.distributions(label, reference[name], result.signals[name])
        for name, label in _PLOTTED_SIGNALS.items()
        if name in reference and name in result.signals
    }
    if "predicted" in result.signals:
        mix = plots.class_mix(spec.classes.spelled, reference["predicted"], result.signals["predicted"])
        figures = {"The predicted classes that moved most": mix} | figures
    table = text.findings_table(result.findings)
    watched = Section("What was watched", [text.FINDINGS], table=table, plots=figures, is_prose=True)
    rest = [*sections.values(), watched, *_rule_sections(gate)]
    return Report("Has the data drifted?", {}, Section(answer, details), rest, result.drifted)
