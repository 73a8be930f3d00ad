"""Steps that several commands share: loading a gate, reading items, writing a report and printing results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, pluralize, preview, warn
from .console import echo, echo_table, with_flags

if TYPE_CHECKING:
    from ..data.items import Items
    from ..data.tables.results import ResultTable
    from ..gate.decisions import Decisions
    from ..gate.drift.result import Drift
    from ..gate.evaluation.evaluate import Evaluation
    from ..gate.gate import Gate
    from ..index.index import Index

_MAX_LISTED_CLASSES = 12


def load_gate(
    gate: Path,
    index: list[str] | None,
    classifier: str | None = None,
    embedder: list[str] | None = None,
    device: str | None = None,
    report: Path | None = None,
) -> Gate:
    """Load a gate, after checking that the `report` can be written, so that no long run is wasted."""
    from ..gate.gate import Gate

    if report:
        from ..report.html import check_report_output

        check_report_output(report)
    return Gate.load(gate, index=index, classifier=classifier, embedder=[*(embedder or ())], device=device)


@contextmanager
def ray_if_asked(address: str | None, device: str | None) -> Iterator[None]:
    """Run the block on the Ray cluster at `address`, or without Ray if that is None. Its stdout goes to stderr."""
    from ..cluster.ray_data import on_ray

    # Ray prints its nodes' troubles on stdout.
    with redirect_stdout(sys.stderr), nullcontext() if address is None else on_ray(address, device=device):
        yield


def check_distinct(output: Path | None, *others: str | Path | None) -> None:
    """Refuse an output path that is also one of the command's other files."""
    if output and any(other and Path(other).resolve() == output.resolve() for other in others):
        raise InputError(f"{output} is named twice, so one use would overwrite the other. Choose another output path.")


def report_if_asked(gate: Gate, result: Decisions | Evaluation | Drift, report: Path | None) -> None:
    if report:
        from ..report.page import write_result

        write_result(gate, result, report, with_flags)
        echo(f"Wrote {report}.", sys.stderr)  # stdout may be JSON


def read_items(index: Index, source: str) -> Items:
    """Read a source for this index, and say how many of its files were skipped."""
    from ..index.index import unwrap

    items = unwrap(index).read(source)
    if items.skipped:
        found = pluralize(len(items), items.modality)
        echo(f"{source}: {found} found, {items.skipped:,} other files passed over.", sys.stderr)
    return items


def warn_of_unreadable(rows: ResultTable, index: Index) -> None:
    """Warn of the rows of a result whose items could not be read."""
    if unreadable := [name for name, problem in zip(rows.id, rows.problem, strict=True) if problem]:
        warn(
            f"Could not read {pluralize(len(unreadable), index.modality or 'item')}: {preview(unreadable)}. "
            "See the problem column."
        )


def echo_warnings(gate: Gate, evaluation: Evaluation) -> None:
    """Print an evaluation's warnings, such as a violated certificate or an often missed class."""
    from ..report import text

    for sentence in text.list_warnings(gate.spec, evaluation):
        echo(f"{with_flags(sentence)}\n")


def echo_classes(evaluation: Evaluation, hint: str) -> None:
    """Print the first rows of the tables by true and by predicted class. `hint` says where to find the rest."""
    from ..report import text

    for header, *rows in (
        text.true_classes_table(evaluation.true_classes),
        text.coverage_table(evaluation.classes, "predicted class"),
    ):
        echo()
        echo_table([header, *rows[:_MAX_LISTED_CLASSES]])
        if len(rows) > _MAX_LISTED_CLASSES:
            echo(f"  The {_MAX_LISTED_CLASSES} most doubtful of {len(rows):,} classes; {hint}.")
    echo()
