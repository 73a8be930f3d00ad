"""The pages for decisions, an evaluation and a drift test."""

from pathlib import Path

import numpy as np

from ..data.storage.atomic import PathLike
from ..errors import InputError
from ..gate.drift.result import Drift
from ..gate.evaluation.evaluate import Evaluation
from ..gate.gate import Gate
from ..gate.predict import Decisions
from ..index.index import unwrap
from . import galleries, plots, text
from .html import Section, write_page

_LISTED_ROWS = 200
_LISTED_CLASSES = 1000
_DISTRIBUTIONS = {
    "support": "the score behind familiarity (lower is further out)",
    "top_probability": "the classifier's top probability",
    "confidence": "the gate's confidence",
}


def write_report(gate: Gate, result: Decisions | Evaluation | Drift, path: PathLike) -> None:
    """The page for what `gate.predict`, `gate.evaluate`, `gate.drift` or a monitor gave."""
    if isinstance(result, Drift):
        title, sections = "Has the data drifted?", _drift(gate, result)
    elif isinstance(result, Evaluation):
        title, sections = "How the gate does on labeled items", _evaluation(gate, result)
    elif isinstance(result, Decisions):
        title, sections = "What the gate decided", _decisions(gate, result)
    else:
        raise InputError(
            f"A report is for what predict, evaluate, drift or a monitor gave, not {type(result).__name__}."
        )
    base = gate.spec.index
    embedded = f" embedded by {base.embedder}" if base.embedder else ""
    write_page(Path(path), title, f"Gate {gate.id}, on a base set of {base.items:,} items{embedded}.", sections)


def _about(gate: Gate) -> Section:
    return Section("What the gate was calibrated to", [*text.rule(gate.spec), *gate.spec.notes])


def _ranking(gate: Gate, evaluation: Evaluation, title: str) -> Section:
    spec = gate.spec
    drawn = {"Accuracy against coverage": plots.accuracy_against_coverage(evaluation, spec.max_error)}
    if gate.method == "fused":
        outcomes = evaluation.outcomes
        drawn["Reliability: does the confidence mean what it says?"] = plots.reliability(
            outcomes.confidence, outcomes.correct
        )
    if len(spec.ncg_by_neighbors):
        drawn["The N-th neighbor's distance alone: NCG against N, at calibration"] = plots.ncg_against_neighbors(
            spec.ncg_by_neighbors
        )
    legend = (
        "Mistakes rank lower with a higher normalized confidence gain (NCG), and with smaller areas under the "
        "risk-coverage curve (AURC) and its generalized form (AUGRC)."
    )
    return Section(title, [legend], table=text.baselines(spec, evaluation), plots=drawn)


def _classes(evaluation: Evaluation, where: str = "") -> list[Section]:
    tables = {"true": text.true_classes(evaluation.true_classes), "predicted": text.classes(evaluation.classes)}
    return [
        Section(
            f"Each {kind} class{where}",
            [f"The most doubtful come first.{_cut(len(rows), _LISTED_CLASSES)}"],
            table=[header, *rows[:_LISTED_CLASSES]],
        )
        for kind, (header, *rows) in tables.items()
        if rows
    ]


def _cut(rows: int, limit: int) -> str:
    return f" These are the first {limit:,} of {rows:,}." if rows > limit else ""


def _pictures(shown: list[galleries.Gallery]) -> list[Section]:
    return [Section(gallery.title, cards=gallery.cards) for gallery in shown]


def _unreadable(decided: Decisions) -> list[Section]:
    rows = np.flatnonzero(decided.reason == "unreadable")
    table = [["item", "problem"], *([decided.id[row], decided.problem[row]] for row in rows[:_LISTED_ROWS])]
    sentence = f"These are never accepted.{_cut(len(rows), _LISTED_ROWS)}"
    return [Section("Unreadable items", [sentence], table=table, wordy=True)] if len(rows) else []


def _decisions(gate: Gate, decided: Decisions) -> list[Section]:
    return [
        Section(
            "",
            [text.decisions(decided)],
            [f"At calibration: {each}" for each in text.bad_news(gate.spec, gate.calibration)],
        ),
        _about(gate),
        _ranking(gate, gate.calibration, "On the calibration set"),
        *_pictures(galleries.of_decisions(unwrap(gate.index), decided, None, None)),
        *_unreadable(decided),
        *_classes(gate.calibration, ", on the calibration set"),
    ]


def _evaluation(gate: Gate, evaluation: Evaluation) -> list[Section]:
    decided, labels, mistakes = evaluation.decisions, evaluation.labels, evaluation.accepted_mistakes
    warnings = [*text.bad_news(gate.spec, evaluation), *evaluation.notes]
    lead = [text.outcome(evaluation), text.verdict(evaluation), text.groups_of(evaluation)]
    sections = [
        Section("", [sentence for sentence in lead if sentence not in warnings], warnings),
        _about(gate),
        _ranking(gate, evaluation, "Ranking the mistakes"),
    ]
    if evaluation.ood:
        sentence, figures = text.ood(evaluation.ood)
        sections.append(Section("Out-of-distribution items", [sentence], table=figures))
    if decided is not None and labels is not None:
        sections += _pictures(galleries.of_decisions(unwrap(gate.index), decided, labels, mistakes))
        listed = [
            [decided.id[row], str(decided.prediction[row]), labels[row] or "", f"{decided.confidence[row]:.3f}"]
            for row in mistakes[np.argsort(-decided.confidence[mistakes])[:_LISTED_ROWS]]
        ]
        if listed:
            sentence = f"The most confident come first.{_cut(len(mistakes), _LISTED_ROWS)}"
            table = [["item", "predicted", "labeled", "confidence"], *listed]
            sections.append(Section("Accepted mistakes", [sentence], table=table, wordy=True))
        sections += _unreadable(decided)
    return [*sections, *_classes(evaluation)]


def _unbroken(p_value: float) -> str:
    """A browser would break the line at the hyphen of 1e-14."""
    return f"{p_value:.2g}".replace("-", "\N{MINUS SIGN}\N{WORD JOINER}")


def _drift(gate: Gate, result: Drift) -> list[Section]:
    verdict, *details = text.drift(result)
    reference = gate.spec.reference.signals
    drawn = {
        label.capitalize(): plots.distributions(label, reference[name], result.signals[name])
        for name, label in _DISTRIBUTIONS.items()
        if name in reference and name in result.signals
    }
    table = [
        ["signal", "moved", "p", "before and after"],
        *(
            [
                found.signal.replace("_", " "),
                "yes" if found.moved else "no",
                _unbroken(found.p_value),
                found.description,
            ]
            for found in result.findings
        ),
    ]
    return [
        Section("", details, [verdict]) if result.drifted else Section("", [verdict, *details]),
        Section(
            "What was watched", ["Each p-value allows for all the signals together."], [], table, drawn, wordy=True
        ),
        *_pictures(
            [galleries.of_unfamiliar(unwrap(gate.index), result.most_unfamiliar)] if result.most_unfamiliar else []
        ),
        _about(gate),
    ]
