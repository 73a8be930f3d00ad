"""Formatting a study's tables and figures, and writing them as CSV files, results.json and report.html."""

import json
import math
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from ..data.storage.atomic import atomic_write
from ..data.tables.write import write_table
from ..models.device import pick_device
from ..report import plots, text
from ..report.html import Report, Section, write_page
from .protocol import mean_and_deviation
from .setup import Study

type Row = dict[str, Any]
_LIBRARIES = ("embedding-density", "torch", "torchvision", "transformers", "timm", "numpy", "pillow")


@dataclass
class Result:
    """One table or figure. `rows` go to the files, and to the page unless it has a `table` or `panels` for that."""

    name: str
    title: str
    note: str
    rows: list[Row] = field(default_factory=list)
    table: text.Table | None = None
    panels: dict[str, plots.LinePlot] = field(default_factory=dict)


def mean_and_sd_columns(name: str, values: list[float]) -> Row:
    """Summarize values as two columns: their mean under `name`, and their deviation under `name` + "_sd"."""
    mean, deviation = mean_and_deviation(values)
    return {name: mean, f"{name}_sd": deviation}


def format_cell(row: Row, name: str) -> str:
    """Format one column of a row, with its deviation if the row has one."""
    value, deviation = row[name], row.get(f"{name}_sd")
    if not isinstance(value, float):
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    if deviation is not None:
        return f"{value:.3f}\N{NO-BREAK SPACE}\N{PLUS-MINUS SIGN}\N{NO-BREAK SPACE}{deviation:.3f}"
    if f"{name}_sd" in row or 0.1 <= abs(value) < 100:
        return f"{value:.3f}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def pivot(rows: list[Row], keys: list[str], column: str, format_row: Callable[[Row], str]) -> text.Table:
    """Make a table with a line for each combination of `keys`, and a column for each value of `column`."""
    columns = list(dict.fromkeys(row[column] for row in rows))
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        lines.setdefault(tuple(format_cell(row, key) for key in keys), {})[row[column]] = format_row(row)
    return [[*keys, *columns], *([*line, *(cells.get(name, "") for name in columns)] for line, cells in lines.items())]


def make_figure(name: str, title: str, note: str, panels: dict[str, plots.LinePlot]) -> Result:
    """Make the result for a figure, with a row for each point. Panels with no series are not drawn."""
    rows = [
        {"panel": panel, "series": series, "x": x, "y": y}
        for panel, lines in panels.items()
        for series, (xs, ys) in lines.series.items()
        for x, y in zip(xs.astype(float).tolist(), ys.tolist(), strict=True)
    ]
    return Result(name, title, note, rows, None, {panel: lines for panel, lines in panels.items() if lines.series})


def write_results(study: Study, results: list[Result], findings: list[str], notes: list[str]) -> Path:
    """Write a CSV file for each result, results.json and the report, and return the report's path."""
    settings = study.settings
    about = {
        "seed": settings.seed,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
        "machine": f"{platform.machine()}, {torch.get_num_threads()} cores, device {pick_device(study.device)}",
        "items": {name: len(data.items) for name, data in study.sets.items()},
        "settings": settings.model_dump(),
        "notes": notes,
    }
    for result in results:
        result.rows = [{key: _nan_to_none(value) for key, value in row.items()} for row in result.rows]
        write_table(pa.Table.from_pylist(result.rows), study.folder / f"{result.name}.csv")
    with atomic_write(study.folder / "results.json") as scratch:
        scratch.write_text(json.dumps(about | {result.name: result.rows for result in results}, indent=1))
    facts = [
        f"Items: {', '.join(f'{len(data.items):,} {name}' for name, data in study.sets.items())}.",
        f"Versions: {', '.join(f'{name} {version(name)}' for name in _LIBRARIES)}.",
    ]
    models = {
        "Classifiers": ", ".join(study.classifiers),
        "Embedders": ", ".join(study.embedders),
        "Source": ", ".join(dict.fromkeys(data.items.name for data in study.sets.values())),
        "Date": text.date(datetime.now(UTC)),
    }
    sections = sorted(map(_section, results), key=lambda section: section.is_folded)
    sections.append(Section("The run", [*facts, f"Seed {settings.seed}; {about['machine']}."]))
    page, lead = study.folder / "report.html", Section(findings[0], findings[1:], notes)
    write_page(page, Report("Prior distribution and model confidence", models, lead, sections))
    return page


def _nan_to_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _section(result: Result) -> Section:
    """Lay out a result for the page: a figure as its plots, and a table as its own layout or else its rows."""
    if result.name.startswith("figure"):
        images = {name: plots.lines(each) for name, each in result.panels.items()}
        return Section(result.title, [result.note], plots=images)
    names = [name for name in (result.rows[0] if result.rows else ()) if not name.endswith("_sd")]
    header = [name.replace("_", " ") for name in names]
    plain = [header, *([format_cell(row, name) for name in names] for row in result.rows)] if result.rows else None
    return Section(result.title, [result.note], table=result.table or plain, is_folded=True)
