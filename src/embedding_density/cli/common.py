"""Steps that several commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, pluralize, preview, warn
from .console import echo, echo_table, with_flags

if TYPE_CHECKING:
    from ..data.items import Items
    from ..data.tables.results import Rows
    from ..gate.evaluation.evaluate import Evaluation
    from ..gate.gate import Gate
    from ..index.index import Index

_LISTED_CLASSES = 12


def load_gate(
    gate: Path, index: list[str] | None, classifier: str | None, device: str | None, report: Path | None
) -> Gate:
    from ..gate.gate import Gate

    if report:
        from ..report.html import check_report_output

        check_report_output(report)
    return Gate.load(gate, index=index, classifier=classifier, device=device)


@contextmanager
def spreading(address: str | None, device: str | None) -> Iterator[None]:
    from ..cluster.ray_data import on_ray

    # Ray prints its nodes' troubles on stdout.
    with redirect_stdout(sys.stderr), nullcontext() if address is None else on_ray(address, device=device):
        yield


def check_distinct(output: Path | None, *others: str | Path | None) -> None:
    if output and any(other and Path(other).resolve() == output.resolve() for other in others):
        raise InputError(f"{output} is named twice, so one use would overwrite the other. Choose another output path.")


def report_if_asked(gate: Gate, result: Any, report: Path | None) -> None:
    if report:
        from ..report.page import write_report

        write_report(gate, result, report)
        echo(f"Wrote {report}.", sys.stderr)  # stdout may be JSON


def read(index: Index, source: str) -> Items:
    from ..index.index import unwrap

    items = unwrap(index).read(source)
    if items.skipped:
        echo(
            f"{source}: {pluralize(len(items), items.modality)} found, {items.skipped:,} other files passed over.",
            sys.stderr,
        )
    return items


def warn_of_unread(rows: Rows, index: Index) -> None:
    if unreadable := [name for name, problem in zip(rows.id, rows.problem, strict=True) if problem]:
        warn(
            f"Could not read {pluralize(len(unreadable), index.modality or 'item')}: {preview(unreadable)}. "
            "See the problem column."
        )


def echo_bad_news(gate: Gate, evaluation: Evaluation) -> None:
    from ..report import text

    for sentence in text.bad_news(gate.spec, evaluation):
        echo(f"{with_flags(sentence)}\n")


def echo_classes(evaluation: Evaluation, where_the_rest_is: str) -> None:
    from ..report import text

    for header, *rows in (text.true_classes(evaluation.true_classes), text.classes(evaluation.classes)):
        echo()
        echo_table([header, *rows[:_LISTED_CLASSES]])
        if len(rows) > _LISTED_CLASSES:
            echo(f"  The {_LISTED_CLASSES} most doubtful of {len(rows):,} classes; {where_the_rest_is}.")
    echo()
