"""`write_report`, and the contents of its pages for decisions, an evaluation and a drift test."""

from pathlib import Path

import numpy as np

from ..arrays import Ints
from ..data.labels import Label
from ..data.storage.atomic import PathLike
from ..errors import InputError
from ..gate.decisions import Decisions
from ..gate.drift.result import Drift
from ..gate.evaluation.evaluate import Evaluation
from ..gate.gate import Gate
from ..index.index import unwrap
from . import galleries, gate_text, plots, text
from .html import Section, write_page

_MAX_LISTED_ROWS = 200
_MAX_LISTED_CLASSES = 1000
_PLOTTED_SIGNALS = {
    "support": "the score behind familiarity (lower is further out)",
    "top_probability": "the classifier's top probability",
    "confidence": "the gate's confidence",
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
    if isinstance(result, Drift):
        title, sections = "Has the data drifted?", _drift_page(gate, result)
    elif isinstance(result, Evaluation):
        title, sections = "How the gate does on labeled items", _evaluation_page(gate, result)
    elif isinstance(result, Decisions):
        title, sections = "What the gate decided", _decisions_page(gate, result)
    else:
        raise InputError(
            f"A report is for what predict, evaluate, drift or a monitor gave, not {type(result).__name__}."
        )
    base = gate.spec.index
    embedded = f" embedded by {base.embedder}" if base.embedder else ""
    write_page(Path(path), title, f"Gate {gate.id}, on a base set of {base.items:,} items{embedded}.", sections)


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
    legend = (
        "Mistakes rank lower with a higher normalized confidence gain (NCG), and with smaller areas under the "
        "risk-coverage curve (AURC) and its generalized form (AUGRC)."
    )
    return Section(title, [legend], table=text.baselines_table(spec, evaluation), plots=figures)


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


def _gallery_sections(
    gate: Gate, decisions: Decisions, labels: list[Label] | None = None, mistakes: Ints | None = None
) -> list[Section]:
    picked = galleries.pick_from_decisions(unwrap(gate.index), decisions, labels, mistakes)
    return [Section(title, cards=cards) for title, cards in picked.items()]


def _unreadable_sections(decisions: Decisions) -> list[Section]:
    """List the unreadable items with their problems, if there are any."""
    rows = np.flatnonzero(decisions.reason == "unreadable")
    table = [["item", "problem"], *([decisions.id[row], decisions.problem[row]] for row in rows[:_MAX_LISTED_ROWS])]
    sentence = f"These are never accepted.{_truncation_note(len(rows), _MAX_LISTED_ROWS)}"
    return [Section("Unreadable items", [sentence], table=table, is_prose=True)] if len(rows) else []


def _decisions_page(gate: Gate, decisions: Decisions) -> list[Section]:
    """Lay out the page for `Gate.predict`. With no labels, its metrics are those of the calibration set."""
    warnings = [f"At calibration: {each}" for each in text.list_warnings(gate.spec, gate.calibration)]
    return [
        Section(
            "", [text.describe_decisions(decisions), *text.describe_estimate(decisions, gate.error_bound)], warnings
        ),
        *_rule_sections(gate),
        _ranking_section(gate, gate.calibration, "On the calibration set"),
        *_gallery_sections(gate, decisions),
        *_unreadable_sections(decisions),
        *_class_sections(gate.calibration, ", on the calibration set"),
    ]


def _evaluation_page(gate: Gate, evaluation: Evaluation) -> list[Section]:
    """Lay out the page for `Gate.evaluate`: the verdict, the metrics, the mistakes and the classes."""
    decisions, labels, mistakes = evaluation.decisions, evaluation.labels, evaluation.accepted_mistakes
    warnings = [*text.list_warnings(gate.spec, evaluation), *evaluation.notes]
    lead = [
        text.describe_outcome(evaluation),
        *text.describe_misses(evaluation),
        text.describe_verdict(evaluation),
        text.describe_groups(evaluation),
    ]
    sections = [
        Section("", [sentence for sentence in lead if sentence not in warnings], warnings),
        *_rule_sections(gate),
        _ranking_section(gate, evaluation, "Ranking the mistakes"),
    ]
    if evaluation.by:
        table = text.coverage_table(evaluation.by[:_MAX_LISTED_CLASSES], "value")
        sentence = f"The most doubtful come first.{_truncation_note(len(evaluation.by), _MAX_LISTED_CLASSES)}"
        sections.insert(1, Section("Each value of the chosen column", [sentence], table=table))
    if evaluation.ood:
        sentence, table = text.describe_ood(evaluation.ood), text.ood_table(evaluation.ood)
        sections.append(Section("Out-of-distribution items", [sentence], table=table))
    if decisions is not None and labels is not None:
        sections += _gallery_sections(gate, decisions, labels, mistakes)
        listed = [
            [decisions.id[row], str(decisions.prediction[row]), labels[row] or "", f"{decisions.confidence[row]:.3f}"]
            for row in mistakes[np.argsort(-decisions.confidence[mistakes])[:_MAX_LISTED_ROWS]]
        ]
        if listed:
            sentence = f"The most confident come first.{_truncation_note(len(mistakes), _MAX_LISTED_ROWS)}"
            table = [["item", "predicted", "labeled", "confidence"], *listed]
            sections.append(Section("Accepted mistakes", [sentence], table=table, is_prose=True))
        sections += _unreadable_sections(decisions)
    return [*sections, *_class_sections(evaluation)]


def _format_p_value(p_value: float) -> str:
    """Format a p-value with a minus sign that does not break, as the hyphen of 1e-14 would in a browser."""
    return f"{p_value:.2g}".replace("-", "\N{MINUS SIGN}\N{WORD JOINER}")


def _drift_page(gate: Gate, result: Drift) -> list[Section]:
    """Lay out the page for a drift test: the verdict, each signal's finding, and the most unfamiliar items."""
    verdict, *details = text.describe_drift(result)
    reference = gate.spec.reference.signals
    figures = {
        label.capitalize(): plots.distributions(label, reference[name], result.signals[name])
        for name, label in _PLOTTED_SIGNALS.items()
        if name in reference and name in result.signals
    }
    table = [["signal", "moved", "p", "before and after"]]
    table += [
        [each.signal.replace("_", " "), "yes" if each.moved else "no", _format_p_value(each.p_value), each.description]
        for each in result.findings
    ]
    sentence = "Each p-value allows for all the signals together."
    sections = [
        Section("", details, [verdict]) if result.drifted else Section("", [verdict, *details]),
        Section("What was watched", [sentence], table=table, plots=figures, is_prose=True),
    ]
    if result.most_unfamiliar:
        cards = galleries.make_unfamiliar_cards(unwrap(gate.index), result.most_unfamiliar)
        sections.append(Section("The most unfamiliar items", cards=cards))
    return [*sections, *_rule_sections(gate)]
